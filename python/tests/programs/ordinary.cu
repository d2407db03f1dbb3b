// A program that knows nothing of Partita. Each case checks a promise of CUDA's, and prints the SMs that it ran on.
#include <cooperative_groups.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static volatile int *host;
static int *cell, *seen;

__global__ void late(volatile int *host, int *cell, int value) { spin(3000), *cell = value, *host = value; }
__global__ void add(int *cell, int amount) { atomicAdd(cell, amount); }
__global__ void mix(int *cell, int amount) { *cell = unsigned(*cell) * 31 + amount; }
__global__ void nothing() {}

__device__ void note(int *seen) {
    int sm;
    asm("mov.u32 %0, %%smid;" : "=r"(sm));
    seen[sm] = 1, spin(10);
}
__global__ void mark(int *seen) { note(seen); }
__global__ void together(int *seen) { note(seen), cooperative_groups::this_grid().sync(); }
__global__ void choose(cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, 1); }

static void allocate() {
    CHECK(cudaMallocHost((void **)&host, 4));
    CHECK(cudaMalloc(&cell, 4));
    CHECK(cudaMalloc(&seen, 4 * 512));
    CHECK(cudaMemset(cell, 0, 4));
    CHECK(cudaMemset(seen, 0, 4 * 512));
    CHECK(cudaDeviceSynchronize());
}

static int read_cell() {
    int value;
    CHECK(cudaMemcpy(&value, cell, 4, cudaMemcpyDeviceToHost));
    return value;
}

static void mark_on(cudaStream_t stream) { mark<<<4096, 256, 0, stream>>>(seen); }

// Every way to wait that covers a stream must cover its kernels and its graphs.
static void waits() {
    cudaStream_t blocking = new_stream(cudaStreamDefault), apart = new_stream(cudaStreamNonBlocking);
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    nothing<<<1, 1>>>();
    int value = 0;
    for (cudaStream_t stream : {cudaStreamLegacy, cudaStreamPerThread, blocking, apart}) {
        void *spare;
        std::vector<std::function<int()>> ways = {
            [&] { return int(cudaDeviceSynchronize()); },
            [&] { return int(cuCtxSynchronize()); },
            [&] { return int(cudaStreamSynchronize(stream)); },
            [&] { return cudaEventRecord(event, stream) | cudaEventSynchronize(event); },
            [&] { return int(cudaFree(std::exchange(spare, nullptr))); },
            [&] { while (cudaStreamQuery(stream) == cudaErrorNotReady); return 0; },
        };
        if (stream != apart) {
            ways.push_back([&] { return nothing<<<1, 1, 0, cudaStreamLegacy>>>(), int(cudaStreamSynchronize(cudaStreamLegacy)); });
            ways.push_back([&] { return cudaMemsetAsync(spare, 0, 4, cudaStreamLegacy) | cudaStreamSynchronize(cudaStreamLegacy); });
        }
        if (stream == cudaStreamLegacy)
            ways.push_back([&] { return nothing<<<1, 1, 0, blocking>>>(), int(cudaStreamSynchronize(blocking)); });
        for (auto &wait : ways)
            for (bool as_graph : {false, true}) {
                auto work = [&](cudaStream_t on) { nothing<<<1, 1, 0, on>>>(), late<<<1, 1, 0, on>>>(host, cell, value); };
                value++;
                CHECK(cudaMalloc(&spare, 4 << 20));
                if (as_graph) CHECK(cudaGraphLaunch(instantiate(capture(work)), stream));
                else work(stream);
                CHECK(wait());
                if (*host != value) fprintf(stderr, "stream %p, way %td, graph %d: ", stream, &wait - &ways[0], as_graph);
                EXPECT(*host == value);
                CHECK(cudaFree(spare));
            }
        mark_on(stream);
        CHECK(cudaGraphLaunch(instantiate(capture(mark_on)), stream));
    }
}

static void transfers() {
    int *other;
    CHECK(cudaMalloc(&other, 4));
    late<<<1, 1>>>(host, cell, 5);
    CHECK(cudaMemcpy(other, cell, 4, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemset(cell, 0, 4));
    add<<<1, 1>>>(other, 2);
    EXPECT(read_cell() == 0);
    CHECK(cudaMemcpyAsync(cell, other, 4, cudaMemcpyDefault));
    add<<<1, 1>>>(cell, 1);
    int value = 0;
    CHECK(cudaMemcpy(&value, cell, 4, cudaMemcpyDefault));
    EXPECT(value == 8);
    mark_on(0);
}

static void arrays() {
    CUDA_ARRAY_DESCRIPTOR shape = {1, 0, CU_AD_FORMAT_SIGNED_INT32, 1};
    CUarray first, second;
    CHECK(cuArrayCreate(&first, &shape) | cuArrayCreate(&second, &shape));
    late<<<1, 1>>>(host, cell, 5);
    CHECK(cuMemcpyDtoA(first, 0, CUdeviceptr(cell), 4));
    CHECK(cuMemcpyAtoA(second, 0, first, 0, 4));
    add<<<1, 1>>>(cell, 1);
    CHECK(cuMemcpyAtoD(CUdeviceptr(cell), second, 0, 4));
    add<<<1, 1>>>(cell, 2);
    EXPECT(read_cell() == 7);
    mark_on(0);
}

// Launches of one graph follow each other, although each stream is gone before the next is made.
static void passing_streams() {
    cudaGraphExec_t executable = instantiate(capture([](cudaStream_t on) {
        add<<<1, 1, 0, on>>>(cell, 1), late<<<1, 1, 0, on>>>(host, seen + 511, 0), mix<<<1, 1, 0, on>>>(cell, 0);
    }));
    unsigned expected = 0;
    for (int round = 0; round < 20; round++, expected = (expected + 1) * 31) {
        cudaStream_t stream = new_stream(cudaStreamNonBlocking);
        CHECK(cudaGraphLaunch(executable, stream));
        CHECK(cudaStreamDestroy(stream));
    }
    CHECK(cudaDeviceSynchronize());
    EXPECT(unsigned(read_cell()) == expected);
    mark_on(0);
}

// From CUDA 13 on, a launch takes its context from its stream, on a thread that has none.
static void no_context() {
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    cudaKernel_t kernel;
    int version;
    CHECK(cudaGetKernel(&kernel, mark));
    CHECK(cuDriverGetVersion(&version));
    if (version < 13000) return mark_on(stream);
    void *args[] = {&seen};
    std::thread([&] { CHECK(cuLaunchKernel(CUfunction(kernel), 4096, 1, 1, 256, 1, 1, 0, stream, args, nullptr)); }).join();
}

static void forked() { mark_on(0); }

static void threads() {
    std::vector<std::thread> all;
    for (int thread = 0; thread < 8; thread++)
        all.emplace_back([] {
            for (int round = 0; round < 50; round++) {
                cudaStream_t stream = new_stream(round % 2);
                for (int i = 0; i < 20; i++) add<<<1, 1, 0, i % 2 ? stream : 0>>>(cell, 1);
                CHECK(cudaStreamDestroy(stream));
            }
            mark_on(0);
            CHECK(cudaDeviceSynchronize());
        });
    for (auto &thread : all) thread.join();
    EXPECT(read_cell() == 8 * 50 * 20);
}

// Graphs that are built node by node, nested, edited and updated.
static void graphs() {
    int amount = 1;
    void *to_mark[] = {&seen}, *to_mix[] = {&cell, &amount};
    cudaKernelNodeParams marking = {(void *)mark, 4096, 256, 0, to_mark}, mixing = {(void *)mix, 1, 1, 0, to_mix};
    cudaMemsetParams clearing = {cell, 0, 0, 4, 1, 1};
    cudaGraphNode_t nodes[4];
    auto build = [&] {
        cudaGraph_t graph;
        CHECK(cudaGraphCreate(&graph, 0));
        CHECK(cudaGraphAddMemsetNode(nodes, graph, nullptr, 0, &clearing));
        CHECK(cudaGraphAddKernelNode(nodes + 1, graph, nodes, 1, &mixing));
        CHECK(cudaGraphAddKernelNode(nodes + 2, graph, nodes, 1, &marking));
        CHECK(cudaGraphAddChildGraphNode(nodes + 3, graph, nodes + 1, 2, capture([](cudaStream_t on) { mix<<<1, 1, 0, on>>>(cell, 7); })));
        return graph;
    };
    cudaGraphExec_t executable = instantiate(build());
    cudaGraphNode_t cleared = nodes[0], mixed = nodes[1];
    auto gives = [&](int expected) { return cudaGraphLaunch(executable, 0) == cudaSuccess && read_cell() == expected; };
    EXPECT(gives(31 + 7));
    amount = 2;
    CHECK(cudaGraphExecKernelNodeSetParams(executable, mixed, &mixing));
    EXPECT(gives(2 * 31 + 7));
    amount = 3;
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphExecUpdate(executable, build(), &outcome));
    EXPECT(gives(3 * 31 + 7));
    clearing.value = 1;
    CHECK(cudaGraphExecMemsetNodeSetParams(executable, cleared, &clearing));
    EXPECT(gives((31 + 3) * 31 + 7));
    CHECK(cudaGraphNodeSetEnabled(executable, mixed, 0));
    EXPECT(gives(31 + 7));
    CHECK(cudaGraphExecDestroy(executable));
}

// A capture of one stream is a chain, with no edge that another path implies.
static void chain() {
    const int count = 300;
    cudaGraph_t graph = capture([](cudaStream_t on) {
        for (int i = 1; i < count; i++) add<<<1, 1, 0, on>>>(cell, 1);
        mark_on(on);
    });
    size_t edges;
    CHECK(cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
    EXPECT(edges == count - 1);
    CHECK(cudaGraphLaunch(instantiate(graph), 0));
    EXPECT(read_cell() == count - 1);
}

static void conditional() {
    cudaGraph_t graph;
    cudaGraphConditionalHandle handle;
    cudaGraphNode_t first, second, inner;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphConditionalHandleCreate(&handle, graph));
    void *to_choose[] = {&handle}, *to_mark[] = {&seen};
    cudaKernelNodeParams choosing = {(void *)choose, 1, 1, 0, to_choose}, marking = {(void *)mark, 4096, 256, 0, to_mark};
    CHECK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &choosing));
    cudaGraphNodeParams branch = {cudaGraphNodeTypeConditional};
    branch.conditional.handle = handle, branch.conditional.type = cudaGraphCondTypeIf, branch.conditional.size = 1;
    CHECK(cudaGraphAddNode(&second, graph, &first, nullptr, 1, &branch));
    CHECK(cudaGraphAddKernelNode(&inner, branch.conditional.phGraph_out[0], nullptr, 0, &marking));
    CHECK(cudaGraphLaunch(instantiate(graph), 0));
}

// The largest grids that the program is told will fit, do.
static void sizes() {
    cudaDeviceProp properties;
    int each, grid, block;
    CHECK(cudaGetDeviceProperties(&properties, 0));
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, together, 256, 0));
    void *args[] = {&seen};
    CHECK(cudaLaunchCooperativeKernel((void *)together, each * properties.multiProcessorCount, 256, args));
    CUfunction function;
    CHECK(cudaGetFuncBySymbol(&function, (void *)together));
    CHECK(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, nullptr, 0, 0));
    CHECK(cuLaunchCooperativeKernel(function, grid, 1, 1, block, 1, 1, 0, nullptr, args));
    CUdevResource sms;
    CHECK(cuDeviceGetDevResource(0, &sms, CU_DEV_RESOURCE_TYPE_SM));
    EXPECT(int(sms.sm.smCount) == properties.multiProcessorCount);
    printf("%d of ", properties.multiProcessorCount);
}

static void reset() {
    for (int round = 0; round < 2; round++) {
        CHECK(cudaGraphLaunch(instantiate(capture(mark_on)), 0));
        CHECK(cudaDeviceReset());
        allocate();
    }
    mark_on(0);
}

static void own_context() {
    for (int round = 0; round < 2; round++) {
        CUcontext context;
        CHECK(cuCtxCreate(&context, nullptr, 0, 0));
        allocate();
        CUfunction function;
        void *args[] = {&seen};
        CHECK(cudaGetFuncBySymbol(&function, (void *)mark));
        CHECK(cuLaunchKernel(function, 4096, 1, 1, 256, 1, 1, 0, nullptr, args, nullptr));
        if (round == 0) CHECK(cuCtxSynchronize() | cuCtxDestroy(context));
    }
}

int main(int, char **args) {
    std::string name = args[1];
    if (name == "forked") {
        void *function;
        int status;
        CHECK(cuGetProcAddress("cuInit", &function, 2000, 0, nullptr));
        if (fork()) return wait(&status), status != 0;
    }
    CHECK(cuInit(0));
    if (name != "own_context") allocate();
#define CASE(function) if (name == #function) function()
    CASE(waits); CASE(transfers); CASE(threads); CASE(graphs); CASE(conditional); CASE(sizes); CASE(reset); CASE(own_context);
    CASE(arrays); CASE(chain); CASE(no_context); CASE(passing_streams); CASE(forked);
    int sms[512];
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(sms, seen, sizeof sms, cudaMemcpyDeviceToHost));
    for (int sm = 0; sm < 512; sm++)
        if (sms[sm]) printf("%d ", sm);
}

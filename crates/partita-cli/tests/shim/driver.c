/* A driver that runs nothing, and prints the work that reaches it. It proves the shim's logic, not a GPU's.
 * Streams are the numbers that the program passes; green ones are numbered from 100. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#define VERSION 13000
#include "../stand_in_cuda.c"

#define SAY(...) (printf(__VA_ARGS__), fflush(stdout), 0)
#define GIVES(name, value) int name(long *out) { return *out = value, 0; }
#define SUCCEEDS(name) int name() { return 0; }

static long green_streams = 100, executables = 200;

GIVES(cuCtxGetCurrent, 1) GIVES(cuCtxPopCurrent_v2, 1) GIVES(cuCtxFromGreenCtx, 2) GIVES(cuEventCreate, 3)
GIVES(cuGreenCtxCreate, 4) GIVES(cuGreenCtxStreamCreate, green_streams++)
SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuCtxGetDevice)
SUCCEEDS(cuStreamIsCapturing) SUCCEEDS(cuStreamGetPriority) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuLaunchTomorrow) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuGraphExecGetFlags) SUCCEEDS(cuGraphGetNodes)
GIVES(cuDevicePrimaryCtxRetain, 1) GIVES(cuGraphClone, 5) GIVES(cuGraphInstantiateWithFlags, executables++)

int cuDeviceGetUuid_v2(char *uuid, int device) { return cuDeviceGetUuid(uuid, device); }
int cuStreamGetCtx_v2(long stream, long *context, long *green) { return *context = 1, *green = 0; }
int cuMemHostGetDevicePointer_v2(long *on_device, long address) { return *on_device = address, 0; }
int cuDevResourceGenerateDesc(long *descriptor, resource *pieces, unsigned count) { return SAY("fence:%u ", count); }
int cuEventRecord(long event, long stream) { return SAY("record:%ld ", stream); }
int cuStreamWaitEvent(long stream, long event) { return SAY("await:%ld ", stream); }
int cuStreamWaitValue32_v2(long stream, int *word) { return SAY("%s:%ld ", *word ? "pause" : "pass", stream); }
int cuGraphLaunch(long executable, long stream) { return SAY("graph%ld:%ld ", executable, stream); }
int cuStreamGetDevResource(long stream, resource *whole, int type) { return cuDeviceGetDevResource(0, whole, type); }
int cuGreenCtxGetDevResource(long green, resource *part) { return *part = (resource){.type = 1, .count = 18}, 0; }
int cuGraphAddNode_v3(long node, long graph, long after, long edges, long count, long *params) {
    return SAY("node-in:%ld ", params[10]);
}

/* Once a capture has begun, each stream follows the node that has its number. */
static long captured, last_node;
int cuStreamBeginCapture_v2(void) { return captured = 1, 0; }
int cuStreamGetCaptureInfo_v3(long stream, int *status, long id, long graph, long **nodes, long edges, long *count) {
    return *status = captured, last_node = stream, *nodes = &last_node, *count = 1, 0;
}
int cuStreamUpdateCaptureDependencies_v2(long stream, long *nodes, long edges, long count, int replace) {
    return SAY("%s%ld:%ld ", replace ? "only-after" : "also-after", nodes[count - 1], stream);
}

/* Address 1 is pinned host memory, 2 is the device's, and any other is unknown. */
int cuPointerGetAttribute(unsigned *kind, int which, long address) { return *kind = address, address > 2; }
int cuMemcpy(void) { return SAY("copy "); }
int cuMemcpy2D_v2(void) { return SAY("copy "); }
int cuMemcpyAtoA_v2(void) { return SAY("copy "); }
int cuMemcpyWithAttributesAsync(long to, long from, long len, long attributes, long stream) {
    return SAY("copy:%ld ", stream);
}

/* The null stream stands for the legacy one, or for the thread's own. */
#define LAUNCH(name, by_default) \
    int name(long f, int a, int b, int c, int d, int e, int g, int shared, long stream, long args, long extra) { \
        return extra == 11 ? SAY("run:%ld ", stream ? stream : by_default) : 1; \
    }
LAUNCH(cuLaunchKernel, 1) LAUNCH(cuLaunchKernel_ptsz, 2)

int cuGetProcAddress_v2(const char *name, void **found, int version, long per_thread) {
    *found = !strcmp(name, "cuLaunchTomorrow") ? (void *)cuLaunchTomorrow
             : per_thread                      ? (void *)cuLaunchKernel_ptsz
                                               : (void *)cuLaunchKernel;
    return 0;
}

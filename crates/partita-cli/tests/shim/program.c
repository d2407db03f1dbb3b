/* Reaches the driver by the way that each line of its input names, and ends a line of output. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int launcher(long, int, int, int, int, int, int, int, long, long, long);
launcher cuLaunchKernel;
int cuStreamSynchronize(long), cuDeviceGetAttribute(int *, int, int), cuStreamDestroy_v2(long);
int cuMemcpy(long, long), cuMemcpy2D_v2(long *), cuMemcpyAtoA_v2(void), cuStreamGetDevResource(long, int *, int);
int cuMemcpyWithAttributesAsync(long, long, long, long, long), cuGraphAddNode_v3(long, long, long, long, long, long *);
int cuGraphInstantiateWithFlags(long *, long, long), cuGraphLaunch(long, long), cuStreamBeginCapture_v2(void);

int main(void) {
    long executable, to, from, stream;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*find)(const char *, launcher **, int, long) = dlsym(driver, "cuGetProcAddress_v2"), count;
    for (char way[32]; scanf("%31s", way) == 1; puts(""), fflush(stdout)) {
#define IS(name) !strcmp(way, name)
        launcher *launch = NULL;
        if (IS("linked")) launch = cuLaunchKernel;
        if (IS("dlsym")) launch = dlsym(driver, "cuLaunchKernel");
        if (IS("next")) launch = dlsym(RTLD_NEXT, "cuLaunchKernel");
        if (IS("asked") || IS("per-thread")) find("cuLaunchKernel", &launch, 13000, IS("per-thread") ? 2 : 0);
        if (IS("newer")) find("cuLaunchTomorrow", &launch, 14000, 0);
        if (!strncmp(way, "deep-", 5)) {
            launcher *(*deep_find)(char *) = dlsym(dlopen("deep.so", RTLD_NOW | RTLD_DEEPBIND), "deep_find");
            launch = deep_find(way + 5);
        }
        if (launch && launch(0, 1, 1, 1, 1, 1, 1, 0, IS("linked") ? 7 : 0, 0, 11)) printf("failed");
        if (IS("wait")) cuStreamSynchronize(7);
        if (IS("count")) cuDeviceGetAttribute(&count, 16, 0), printf("%d", count);
        if (IS("fork") && fork()) return wait(NULL) < 0;
        if (IS("find")) find("cuLaunchKernel", &launch, 13000, 0);
        if (!strncmp(way, "lib", 3)) printf("%s", dlopen(way, RTLD_NOW) ? "found" : dlerror());
        if (IS("apart")) printf("%s", dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW) ? "found" : dlerror());
        if (IS("forget")) unsetenv("PARTITA_PIECES");
        if (IS("beside")) printf("%s", dlopen("$ORIGIN/libcuda.so.1", RTLD_NOW) == driver ? "found" : dlerror());
        if (sscanf(way, "copy-%ld-%ld", &to, &from) == 2) cuMemcpy(to, from);
        /* From the device to a kind of memory at an address. */
        if (sscanf(way, "plane-%ld-%ld", &to, &from) == 2) cuMemcpy2D_v2((long[16]){[2] = 2, [9] = to, [11] = from});
        if (IS("arrays")) cuMemcpyAtoA_v2();
        if (IS("attributed")) cuMemcpyWithAttributesAsync(2, 2, 1, 0, 7);
        if (IS("node")) cuGraphAddNode_v3(0, 0, 0, 0, 0, (long[32]){0});
        int sms[36];
        if (IS("stream-count")) cuStreamGetDevResource(7, sms, 1), printf("%d", sms[24]);
        if (IS("capture")) cuStreamBeginCapture_v2();
        if (IS("instantiate")) cuGraphInstantiateWithFlags(&executable, 5, 0);
        if (sscanf(way, "graph-%ld", &stream) == 1) cuGraphLaunch(executable, stream);
        if (sscanf(way, "destroy-%ld", &stream) == 1) cuStreamDestroy_v2(stream);
        if (IS("missing")) printf("%s", !dlsym(driver, "cuNothing") && strstr(dlerror(), "cuNothing") ? "named" : "unnamed");
    }
}

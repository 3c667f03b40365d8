// Runs a kernel's blocks one after another, and each block's threads from barrier to barrier. See cuda.h.

#include <string.h>
#include <ucontext.h>

struct Dimensions { unsigned x, y, z; };
Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace {

const int FINISHED = 0, STACK_SIZE = 1 << 16;
struct Fiber { ucontext_t context; int barrier; char stack[STACK_SIZE]; };

Fiber fibers[1024], *running;
ucontext_t scheduler;
void (*kernel)(long long*);
long long* kernel_arguments;
bool backwards, stray_barrier;

Dimensions place(unsigned long long number, const Dimensions& sizes) {
    if (backwards) number = 1ull * sizes.x * sizes.y * sizes.z - 1 - number;
    return {unsigned(number % sizes.x), unsigned(number / sizes.x % sizes.y), unsigned(number / sizes.x / sizes.y)};
}

void run_fiber() {
    kernel(kernel_arguments);
    running->barrier = FINISHED;
}

void start(unsigned thread) {
    ucontext_t& context = fibers[thread].context;
    getcontext(&context);
    context.uc_stack = {fibers[thread].stack, 0, STACK_SIZE};
    context.uc_link = &scheduler;
    makecontext(&context, run_fiber, 0);
}

// Returns the line of the barrier at which the thread has stopped.
int resume(unsigned thread) {
    threadIdx = place(thread, blockDim);
    running = &fibers[thread];
    swapcontext(&scheduler, &running->context);
    running = nullptr;
    return fibers[thread].barrier;
}

bool run_block() {
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    start(0);
    int barrier = resume(0);
    if (barrier == FINISHED) {  // then no thread may meet a barrier, and none needs a fiber
        stray_barrier = false;
        for (unsigned thread = 1; thread < threads; ++thread) {
            threadIdx = place(thread, blockDim);
            kernel(kernel_arguments);
        }
        return !stray_barrier;
    }
    for (unsigned thread = 1; thread < threads; ++thread) start(thread);
    while (true) {
        for (unsigned thread = 1; thread < threads; ++thread)
            if (resume(thread) != barrier) return false;
        if (barrier == FINISHED) return true;
        barrier = resume(0);
    }
}

}  // namespace

void meet(int line) {
    if (!running) {
        stray_barrier = true;
        return;
    }
    running->barrier = line;
    swapcontext(&running->context, &scheduler);
}

const char* run_grid(void (*thread)(long long*), long long* arguments, const unsigned* sizes, char* shared, char* end) {
    gridDim = {sizes[0], sizes[1], sizes[2]};
    blockDim = {sizes[3], sizes[4], sizes[5]};
    kernel = thread;
    kernel_arguments = arguments;
    backwards = !backwards;
    for (unsigned long long block = 0; block < 1ull * gridDim.x * gridDim.y * gridDim.z; ++block) {
        blockIdx = place(block, gridDim);
        memset(shared, 0xff, end - shared);
        if (!run_block()) return "the threads of a block did not all reach the same barrier";
    }
    return nullptr;
}

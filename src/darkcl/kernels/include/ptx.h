// Wrappers for NVIDIA's PTX instructions. source.py adds this header when a tensor is half and the GPU is NVIDIA's.
// Shared memory is NVIDIA's name for local memory, and is addressed here by 32-bit integers.
//
// Macros:
//   PTX                The compute capability times ten, such as 80. It is 0 without this header. Set by Python.
//   HOPPER             Defined only for wgmma, as a prefix that makes a line a PTX comment. The driver's compiler
//                      refuses wgmma, so darkcl.device removes the prefix from the compiled PTX. Set by Python.
//   WGMMA_SLOTS        The wgmma instruction's operands, as "{%0,%1,...}, ...". Set by Python.
//   SUM_OPERANDS(sum)  The asm constraints that bind the sums to those operands. Set by Python.
//   SUM_TYPE           The type of the tensor cores' sums.
//   DECLARE_SHARED     Allocates shared memory and gives its address.
//   COPY_ASYNC         Starts a copy from global to shared memory. COMMIT_COPIES ends a batch of copies, and
//                      AWAIT_COPIES(n) waits until at most n batches are unfinished.
//   LOAD_FRAGMENTS     ldmatrix, which loads the registers that mma.sync takes.
//   MULTIPLY_FRAGMENTS, WGMMA
//                      mma.sync, and Hopper's wgmma.

// Bytes take the same instructions as halves, in other types and at twice the depth.
#ifdef INTEGER
#define SUM_TYPE int
#define SUM_REGISTER "+r"
#define MMA_FORM "m16n8k32.row.col.s32.u8.s8.s32"
#define WGMMA_FORM "k32.s32.u8.s8 " WGMMA_SLOTS ", 1"
#else
#define SUM_TYPE float
#define SUM_REGISTER "+f"
#define MMA_FORM "m16n8k16.row.col.f32.f16.f16.f32"
#define WGMMA_FORM "k16.f32.f16.f16 " WGMMA_SLOTS ", 1, 1, 1, " STRING(LEFT_TRANSPOSED) ", " STRING(RIGHT_TRANSPOSED)
#endif

#define STRING_EXPANDED(x) #x
#define STRING(x) STRING_EXPANDED(x)

HELPER uint pack_halves(const float2 v) {
    uint bits;
    __asm__("{ .reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
            : "=r"(bits) : "f"(v.x), "f"(v.y));
    return bits;
}

HELPER float2 unpack_halves(const uint bits) {
    float low, high;
    __asm__("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
            : "=f"(low), "=f"(high) : "r"(bits));
    return (float2)(low, high);
}

HELPER float8 unpack_eight_halves(const uint4 bits) {
    return (float8)(unpack_halves(bits.x), unpack_halves(bits.y), unpack_halves(bits.z), unpack_halves(bits.w));
}

// A `local` array would do, but its unknown alignment costs a third of the speed. Only sm_90a may declare over 48 KiB.
#define SHARED_BLOCK(bytes) "{ .shared .align 1024 .b8 tiles[" STRING(bytes) "]; mov.u32 %0, tiles; }"
#ifdef HOPPER
#define DECLARE_SHARED(address, bytes) __asm__ volatile("mov.u32 %0, 0;\n" HOPPER SHARED_BLOCK(bytes) : "=r"(address))
#else
#define DECLARE_SHARED(address, bytes) __asm__ volatile(SHARED_BLOCK(bytes) : "=r"(address))
#endif

HELPER void store_shared(const float4 v, const uint address) {
    __asm__ volatile("st.shared.v4.f32 [%0], {%1,%2,%3,%4};" :: "r"(address), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}

HELPER float4 load_shared(const uint address) {
    float x, y, z, w;
    __asm__ volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];" : "=f"(x), "=f"(y), "=f"(z), "=f"(w) : "r"(address));
    return (float4)(x, y, z, w);
}

// The value held by the warp's lane whose number is this lane's XOR `mask`.
HELPER uint shuffle_xor(const uint value, const int mask) {
    uint other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(mask));
    return other;
}

// The value held by one lane of this lane's block of `lanes`, which is a power of two.
HELPER int from_lane(const int value, const int lane, const int lanes) {
    int other;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, %3, -1;"
                     : "=r"(other) : "r"(value), "r"(lane), "r"((32 - lanes) << 8 | 31));
    return other;
}

// Shows the compiler that the whole warp has this value. wgmma's operands are otherwise converted again at each use.
#define UNIFORM(value) from_lane(value, 0, 32)

// A load that starts here. The compiler would move a plain one down to where its value is used.
HELPER uint4 load_now(global const void *p) {
    uint x, y, z, w;
    __asm__ volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p));
    return (uint4)(x, y, z, w);
}

// Loads two floats if `wanted`, and else gives zeros. Unlike `?:`, this does not wait for the load.
HELPER void load_pair_if(const int wanted, global const float *p, float *first, float *second) {
    *first = *second = 0.0f;
    __asm__ volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %2, 0; @wanted ld.global.v2.f32 {%0,%1}, [%3]; }"
                     : "+f"(*first), "+f"(*second) : "r"(wanted), "l"(p));
}

#define PREFETCH_TO_L2(p) __asm__ volatile("prefetch.global.L2 [%0];" :: "l"(p))

// A barrier for only `count` work-items. Barrier number 0 is the one that OpenCL's barrier() uses.
#define PARTIAL_BARRIER(number, count) __asm__ volatile("bar.sync %0, " STRING(count) ";" :: "r"(number) : "memory")

// Atomic counters with release and acquire ordering, which tell one work-group that another's stores are visible.
#define INCREMENT_RELEASING(counter) __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" :: "l"(counter) : "memory")

HELPER int load_acquiring(global const int *counter) {
    int value;
    __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}

HELPER int fetch_and_increment(global int *counter) {
    int before;
    __asm__ volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
    return before;
}

#if PTX >= 80
// Starts to copy 16 bytes, of which only the first `bytes` are read; the rest become zero.
#define COPY_ASYNC(to, from, bytes) \
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(bytes))
#define COMMIT_COPIES() __asm__ volatile("cp.async.commit_group;")
#define AWAIT_COPIES(pending) __asm__ volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory")
#define AWAIT_ALL_COPIES() __asm__ volatile("cp.async.wait_all;" ::: "memory")

// sum (16x8) += a (16x16) * b (16x8)
#define MULTIPLY_FRAGMENTS(sum, a, b0, b1)                                                                      \
    __asm__ volatile("mma.sync.aligned." MMA_FORM " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"      \
                     : SUM_REGISTER((sum)[0]), SUM_REGISTER((sum)[1]), SUM_REGISTER((sum)[2]),                  \
                       SUM_REGISTER((sum)[3])                                                                   \
                     : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"(b0), "r"(b1))
#else
// Turing has no asynchronous copy, and multiplies half the depth at a time.
HELPER void COPY_ASYNC(const uint to, global const void *from, const int bytes) {
    const uint4 kept = convert_uint4(clamp(bytes - (int4)(0, 4, 8, 12), 0, 4));
    const uint4 bits = *(global const uint4 *)from & select(((uint4)(1) << kept * 8) - 1, (uint4)(~0u), kept == 4);
    __asm__ volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};"
                     :: "r"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w) : "memory");
}
#define COMMIT_COPIES()
#define AWAIT_COPIES(pending)

#define MULTIPLY_K8(sum, a0, a1, b)                                                                                  \
    __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
                     : "+f"((sum)[0]), "+f"((sum)[1]), "+f"((sum)[2]), "+f"((sum)[3]) : "r"(a0), "r"(a1), "r"(b))
#define MULTIPLY_FRAGMENTS(sum, a, b0, b1)    \
    {                                         \
        MULTIPLY_K8(sum, (a)[0], (a)[1], b0); \
        MULTIPLY_K8(sum, (a)[2], (a)[3], b1); \
    }
#endif

// Loads four 8x8 matrices. Each lane gives the address of one row. `way` is "" or ".trans".
#define LOAD_FRAGMENTS(into, address, way)                                                  \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" way ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                     : "=r"((into)[0]), "=r"((into)[1]), "=r"((into)[2]), "=r"((into)[3]) : "r"(address))

// Hopper's own instructions.
#ifdef HOPPER
#define FENCE_ASYNC_PROXY() __asm__ volatile(HOPPER "fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_WGMMA() __asm__ volatile(HOPPER "wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_WGMMA() __asm__ volatile(HOPPER "wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_WGMMA(pending) __asm__ volatile(HOPPER "wgmma.wait_group.sync.aligned " STRING(pending) ";" ::: "memory")
// Keeps the compiler from reading the sums before the wait that precedes this.
#define PIN_SUMS(sum) __asm__ volatile("" : SUM_OPERANDS(sum) :: "memory")

// sum (64 x TILE_N) += a (64x16) * b (16 x TILE_N), both in shared memory.
#define WGMMA(sum, a, b)                                                                       \
    __asm__ volatile(HOPPER "wgmma.mma_async.sync.aligned.m64n" STRING(TILE_N) WGMMA_FORM ";" \
                     : SUM_OPERANDS(sum) : "l"(a), "l"(b))

// Describes swizzled rows of TILE_K halves, which is 64 or 32, in groups of eight. In a transposed matrix, the next
// block of 64 lines is 8 KiB on.
HELPER ulong tile_descriptor(const uint address) {
    return upsample(8u * TILE_K * 2 >> 4 | (TILE_K == 64 ? 1u : 2u) << 30, address >> 4 | (8192u >> 4) << 16);
}
#endif

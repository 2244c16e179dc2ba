// Hopper's barriers in shared memory, by which one warpgroup hands a stage to others. A barrier completes a phase when
// it has had all its arrivals, and all the bytes that it was told to expect. Phases have the parity 0, 1, 0 and so on.
//
// Macros:
//   MBARRIER_BYTES  The size of one.

#define MBARRIER_BYTES 8

HELPER void start_mbarrier(const uint mbarrier, const int arrivals) {
    __asm__ volatile(HOPPER "mbarrier.init.shared.b64 [%0], %1;" :: "r"(mbarrier), "r"(arrivals) : "memory");
}

HELPER void arrive(const uint mbarrier) {
    __asm__ volatile(HOPPER "mbarrier.arrive.shared.b64 _, [%0];" :: "r"(mbarrier) : "memory");
}

// The phase also waits for the COPY_ASYNCs that this work-item has started.
HELPER void arrive_after_copies(const uint mbarrier) {
    __asm__ volatile(HOPPER "cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(mbarrier) : "memory");
    arrive(mbarrier);
}

// Has the copy engine move contiguous bytes to shared memory. The current phase waits for them.
HELPER void copy_in_bulk(const uint to, global const void *from, const int bytes, const uint mbarrier) {
    __asm__ volatile(HOPPER "mbarrier.expect_tx.shared.b64 [%0], %1;" :: "r"(mbarrier), "r"(bytes) : "memory");
    __asm__ volatile(HOPPER "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :: "r"(to), "l"(from), "r"(bytes), "r"(mbarrier) : "memory");
}

// On a new barrier, a parity of 1 returns at once.
HELPER void await_phase(const uint mbarrier, const uint parity) {
    __asm__ volatile(HOPPER "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; "
                            "@!done bra again; }" :: "r"(mbarrier), "r"(parity) : "memory");
}

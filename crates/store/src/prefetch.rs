//! A hint to the processor's cache.

pub(crate) const LINE: usize = 64;

#[inline(always)]
pub(crate) fn prefetch_lines(start: *const u8, count: usize) {
    (0..count).for_each(|line| prefetch(start.wrapping_add(line * LINE)));
}

/// Asks the processor to start loading the cache line at `address`, and does not wait for it.
#[inline(always)]
#[allow(unsafe_code, reason = "the standard library has no safe prefetch")]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint. It reads nothing that the program can see and never faults,
    // whatever the address, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above; `prfm` is part of the base instruction set.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, preserves_flags));
    }
    let _ = address;
}

//! Hints to the processor that the model runs on. They change no result.

/// Starts loading `value` into the host's caches.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Runs `work` compiled for AVX2 and the bit instructions that came with it, if the host has them. Only what is inlined
/// into it gains.
#[inline(always)]
pub fn with_wide_instructions<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn wide<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        use std::is_x86_feature_detected as has;
        if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt") {
            // SAFETY: the host has all four.
            return unsafe { wide(work) };
        }
    }
    work()
}

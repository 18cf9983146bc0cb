//! Records wait in the client's queue until they have left the CPU's cache, so each pass asks for them early.

/// By how many records a pass looks ahead.
pub const AHEAD: usize = 16;
const LINE_BYTES: usize = 64;

/// Only a hint: nothing is read, so any address will do.
pub fn prefetch(start: *const u8, bytes: usize) {
    for _line in (0..bytes).step_by(LINE_BYTES).map(|offset| start.wrapping_add(offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such CPU has the instruction, and it never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.cast());
        }
    }
}

//! Copies of host memory that are done in parts. `memcpy` picks its method by the size of a part, not of the whole.

/// From this size on a copy would only push everything else out of the cache.
const UNCACHED: usize = 32 << 20;

/// Copies one part of `whole` bytes.
#[inline]
pub fn copy(to: &mut [u8], from: &[u8], whole: usize) {
    // AMD's string instruction, which glibc uses from 2 KiB up to the size of L2, is ten times slower when the target
    // lies just past the source within a page. A large `malloc` block does so to any page-aligned memory.
    let lead = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
    match whole {
        UNCACHED.. => copy_uncached(to, from),
        2048.. if (1..32).contains(&lead) => by_vectors::<false>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Copies past the processor's caches. A device reads such bytes about twice as fast as ones that it must fetch from a core.
pub fn copy_uncached(to: &mut [u8], from: &[u8]) {
    by_vectors::<true>(to, from);
}

#[cfg(target_arch = "x86_64")]
fn by_vectors<const PAST_CACHE: bool>(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};

    /// Loaded before any of it is stored, so that no load waits for a store at the same offset in another page.
    #[derive(Clone, Copy)]
    #[repr(C, align(64))]
    struct Lines([__m128i; 8]);
    /// Intel's own prefetching stops at each page's end. Reading several pages in turn suits it too, but slows AMD's
    /// cores to a quarter.
    const AHEAD: [usize; 2] = [2048, 2048 + 64];

    assert_eq!(to.len(), from.len());
    // A shorter source may well be cached, and prefetching then costs a twentieth.
    let prefetches = PAST_CACHE && from.len() >= 2 << 20;
    // SAFETY: any bytes are valid vectors, the targets are aligned, the sources have the same
    // length, and the fence comes before anything else touches the targets.
    unsafe {
        let (head, body, tail) = to.align_to_mut::<Lines>();
        let (from_head, from) = from.split_at(head.len());
        let (from_body, from_tail) = from.split_at(size_of_val(body));
        head.copy_from_slice(from_head);
        tail.copy_from_slice(from_tail);
        for (to, from) in body.iter_mut().zip(from_body.as_chunks::<{ size_of::<Lines>() }>().0) {
            if prefetches {
                AHEAD.into_iter().for_each(|by| _mm_prefetch::<_MM_HINT_T1>(from.as_ptr().wrapping_add(by).cast()));
            }
            let Lines(vectors) = from.as_ptr().cast::<Lines>().read_unaligned();
            for (to, vector) in to.0.iter_mut().zip(vectors) {
                // Plain stores would be compiled to `memcpy`.
                if PAST_CACHE { _mm_stream_si128(to, vector) } else { std::ptr::write_volatile(to, vector) }
            }
        }
        if PAST_CACHE {
            _mm_sfence();
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn by_vectors<const PAST_CACHE: bool>(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_method_copies_exactly_its_range() {
        let from = Vec::from_iter((0..9000).map(|at| (at % 251) as u8 + 1));
        let mut room = vec![0; 16 << 10];
        let level = from.as_ptr().addr().wrapping_sub(room.as_ptr().addr()) % 4096;
        for (lead, len) in (0..130).flat_map(|lead| [0, 1, 127, 128, 2048, 9000].map(|len| (lead, len))) {
            for whole in [len, super::UNCACHED] {
                let range = level + lead..level + lead + len;
                super::copy(&mut room[range.clone()], &from[..len], whole);
                assert_eq!(room[range.clone()], from[..len]);
                room[range].fill(0);
                assert_eq!(room, [0; 16 << 10]);
            }
        }
    }
}

//! Copying and searching a few bytes. Most keys and fields are so short that a call would cost more than the work.

/// Copies `from` to the start of `to`. Panics if `to` is shorter.
#[inline(always)]
pub fn copy(from: &[u8], to: &mut [u8]) {
    // SAFETY: the slice has `from.len()` bytes, and a mutable slice cannot overlap `from`.
    unsafe { copy_to(from, to[..from.len()].as_mut_ptr()) }
}

/// Does what `extend_from_slice` does, without a call.
#[inline(always)]
pub fn append(from: &[u8], to: &mut Vec<u8>) {
    to.reserve(from.len());
    let start = to.len();
    // SAFETY: the room was reserved, and all of it is filled.
    unsafe {
        copy_to(from, to.as_mut_ptr().add(start));
        to.set_len(start + from.len());
    }
}

/// Copies in fixed-size pieces that may overlap, so that few branches depend on the length.
///
/// # Safety
/// `to` must be valid for writes of `from.len()` bytes, and must not overlap `from`.
#[inline(always)]
unsafe fn copy_to(from: &[u8], to: *mut u8) {
    let length = from.len();
    // SAFETY: in each case below, every piece lies within the first `length` bytes.
    let piece =
        |at: usize, size: usize| unsafe { to.add(at).copy_from_nonoverlapping(from.as_ptr().add(at), size) };
    match length {
        0 => {}
        1..4 => {
            piece(0, 1);
            piece(length / 2, 1);
            piece(length - 1, 1);
        }
        4..16 => {
            let inner = length / 8 * 4;
            piece(0, 4);
            piece(inner, 4);
            piece(length - 4 - inner, 4);
            piece(length - 4, 4);
        }
        16..=64 => {
            piece(0, 16);
            piece((length - 16).min(16), 16);
            piece((length - 16).min(32), 16);
            piece(length - 16, 16);
        }
        _ => piece(0, length),
    }
}

/// Does what `<[u8]>::is_ascii` does. As in a copy, the pieces overlap.
#[inline(always)]
pub fn is_ascii(bytes: &[u8]) -> bool {
    let length = bytes.len();
    let piece = |at: usize| u32::from_ne_bytes(*bytes[at..].first_chunk().expect("the piece lies within"));
    match length {
        1..4 => (bytes[0] | bytes[length / 2] | bytes[length - 1]).is_ascii(),
        4..16 => {
            let inner = length / 8 * 4;
            (piece(0) | piece(inner) | piece(length - 4 - inner) | piece(length - 4)) & 0x8080_8080 == 0
        }
        _ => bytes.is_ascii(),
    }
}

/// The first 16 bytes as a big-endian number, padded with zeros.
#[inline(always)]
pub fn prefix(bytes: &[u8]) -> u128 {
    if let Some(all) = bytes.first_chunk() {
        u128::from_be_bytes(*all)
    } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_be_bytes(*head)) << 64
            | u128::from(u64::from_be_bytes(*tail) << (8 * (15 - bytes.len())) << 8)
    } else if let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let high = u64::from(u32::from_be_bytes(*head)) << 32
            | u64::from(u32::from_be_bytes(*tail)) << (8 * (8 - bytes.len()));
        u128::from(high) << 64
    } else if let Some(last) = bytes.len().checked_sub(1) {
        let byte = |at: usize| u32::from(bytes[at]) << (24 - 8 * at);
        u128::from(byte(0) | byte(last / 2) | byte(last)) << 96
    } else {
        0
    }
}

/// The position of the first zero byte.
#[inline(always)]
pub fn find_zero(bytes: &[u8]) -> Option<usize> {
    const LOW_BITS: u128 = u128::MAX / 0xff * 0x7f;
    let start = prefix(bytes);
    let zeros = !(((start & LOW_BITS) + LOW_BITS) | start | LOW_BITS);
    match zeros.leading_zeros() as usize / 8 {
        16 => memchr::memchr(0, bytes),
        at => (at < bytes.len()).then_some(at),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_treated_as_the_plain_functions_treat_it() {
        for length in 0..70 {
            for zero in 0..=length {
                let bytes: Vec<u8> = (0..length).map(|at| if at == zero { 0 } else { 0x70 + at }).collect();
                let mut appended = vec![9];
                append(&bytes, &mut appended);
                assert_eq!(appended, [&[9], &bytes[..]].concat());
                assert_eq!(find_zero(&bytes), bytes.iter().position(|&byte| byte == 0));
                let accented = Vec::from_iter(bytes.iter().map(|&byte| if byte == 0 { 0xe9 } else { b'e' }));
                assert_eq!(is_ascii(&accented), accented.is_ascii());
                assert_eq!(prefix(&bytes).to_be_bytes(), [&bytes[..], &[0; 16]].concat()[..16]);
            }
        }
    }
}

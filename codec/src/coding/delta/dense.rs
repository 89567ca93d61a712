//! The difference of every word, folded so that a small one has zeros in its high planes.

/// As `with_width`, but names the unsigned type: the compiler vectorises these loops only in that.
macro_rules! with_type {
    ($width:expr, $name:ident => $body:block) => {
        match $width {
            1 => with_type!(u8 as $name => $body),
            2 => with_type!(u16 as $name => $body),
            4 => with_type!(u32 as $name => $body),
            _ => with_type!(u64 as $name => $body),
        }
    };
    ($type:ident as $name:ident => $body:block) => {{
        type $name = $type;
        $body
    }};
}

pub(super) fn subtract(width: usize, base: &[u8], new: &[u8], differences: &mut [u8]) {
    with_type!(width, T => {
        let pairs = base.as_chunks().0.iter().zip(new.as_chunks().0);
        for (folded, (&base, &new)) in differences.as_chunks_mut().0.iter_mut().zip(pairs) {
            let difference = T::from_le_bytes(new).wrapping_sub(T::from_le_bytes(base));
            *folded = (difference << 1 ^ (difference >> (T::BITS - 1)).wrapping_neg()).to_le_bytes();
        }
    });
}

/// Turns `block` from differences into the result.
pub(super) fn add(width: usize, base: &[u8], block: &mut [u8]) {
    with_type!(width, T => {
        for (word, &base) in block.as_chunks_mut().0.iter_mut().zip(base.as_chunks().0) {
            let folded = T::from_le_bytes(*word);
            let difference = folded >> 1 ^ (folded & 1).wrapping_neg();
            *word = T::from_le_bytes(base).wrapping_add(difference).to_le_bytes();
        }
    });
}

//! A step gives each value of a plane a code of 1, 2 or 4 bits, and passes on what the codes leave
//! open.

/// What the codes of a step mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::coding) enum Step {
    /// The code is the value's bits under this mask. Every value goes on, without those bits.
    Field(u8),
    /// Code 1 is this value. Any other has code 0, and goes on.
    One(u8),
    /// Codes 1, 2 and 3 are these values. Any other has code 0, and goes on.
    Three([u8; 3]),
}

impl Step {
    /// The width of a code.
    pub(in crate::coding) fn bits(self) -> u32 {
        match self {
            Self::Field(mask) => mask.count_ones(),
            Self::One(_) => 1,
            Self::Three(_) => 2,
        }
    }

    /// The bytes that the codes of `count` values take.
    ///
    /// Neighbours have their codes in neighbouring bytes, and a byte's next bits belong to the
    /// value this many places on. So a shift and a mask unpack a vector of any size.
    pub(in crate::coding) fn stride(self, count: usize) -> usize {
        (count * self.bits() as usize).div_ceil(8)
    }

    /// The code of `value`.
    pub(in crate::coding) fn code(self, value: u8) -> u8 {
        match self {
            Self::Field(mask) => {
                ones(mask).enumerate().map(|(to, from)| (value >> from & 1) << to).sum()
            }
            Self::One(symbol) => u8::from(value == symbol),
            Self::Three(symbols) => {
                symbols.iter().position(|&symbol| symbol == value).map_or(0, |at| at as u8 + 1)
            }
        }
    }

    /// What each code gives to its value.
    pub(in crate::coding) fn meanings(self) -> [u8; 16] {
        let mut meanings = [0; 16];
        match self {
            Self::Field(mask) => {
                for (from, to) in ones(mask).enumerate() {
                    for code in 0..1 << from {
                        meanings[code | 1 << from] = meanings[code] | 1 << to;
                    }
                }
            }
            Self::One(symbol) => meanings[1] = symbol,
            Self::Three(symbols) => meanings[1..4].copy_from_slice(&symbols),
        }
        meanings
    }
}

/// The places of the set bits, from the lowest.
pub(super) fn ones(mask: u8) -> impl DoubleEndedIterator<Item = u32> {
    (0..8).filter(move |place| mask >> place & 1 == 1)
}

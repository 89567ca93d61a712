//! Shows text that came from a stream, which may be of any length and hold anything.

use std::collections::VecDeque;
use std::fmt::{self, Write};

/// Shows a name in a message: with its control characters escaped, and without its middle if it
/// has more than 180 characters.
///
/// ```
/// use tensorwire_codec::Brief;
///
/// assert_eq!(Brief("bias\n").to_string(), r"bias\n");
/// assert!(Brief("k".repeat(1 << 20)).to_string().len() < 200);
/// ```
#[derive(Debug)]
pub struct Brief<T>(pub T);

impl<T: fmt::Display> fmt::Display for Brief<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(&abridged(&self.0, 120, 60)).fmt(f)
    }
}

/// `text`, with an ellipsis for whatever lies between its first `front` and last `back` characters.
pub(crate) fn abridged(text: impl fmt::Display, front: usize, back: usize) -> String {
    struct Ends {
        front: String,
        front_room: usize,
        back: VecDeque<char>,
        back_len: usize,
        is_cut: bool,
    }

    impl Write for Ends {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let mut chars = text.chars();
            for c in chars.by_ref().take(self.front_room) {
                self.front.push(c);
                self.front_room -= 1;
            }
            // Only the end of what is left can stay, so the rest is not looked at.
            let rest = chars.as_str();
            let start = rest.char_indices().nth_back(self.back_len).map_or(0, |(at, _)| at);
            self.back.extend(rest[start..].chars());
            let excess = self.back.len().saturating_sub(self.back_len);
            self.is_cut |= self.back.drain(..excess).len() > 0;
            Ok(())
        }
    }

    let (front_room, back_len, back) = (front, back, VecDeque::new());
    let mut ends = Ends { front: String::new(), front_room, back, back_len, is_cut: false };
    // Only `text` can fail, and then as much as it gave is shown.
    _ = write!(ends, "{text}");
    ends.front.extend(ends.is_cut.then_some('…').into_iter().chain(ends.back));
    ends.front
}

/// Shows text whole, so that it cannot steer a terminal or reorder a line.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steers = |c: char| {
            c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        let mut start = 0;
        for (at, c) in self.0.char_indices().filter(|&(_, c)| steers(c)) {
            write!(f, "{}{}", &self.0[start..at], c.escape_default())?;
            start = at + c.len_utf8();
        }
        f.write_str(&self.0[start..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_middle_is_dropped_however_the_text_comes() {
        for (text, shown) in
            [("", ""), ("aébcd", "aébcd"), ("aéb-çd", "aéb…çd"), ("abc---de", "abc…de")]
        {
            for (at, _) in text.char_indices() {
                let (first, second) = text.split_at(at);
                assert_eq!(abridged(format_args!("{first}{second}"), 3, 2), shown);
            }
        }
    }
}

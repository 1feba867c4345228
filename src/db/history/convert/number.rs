//! Numbers as plain decimal text, through which one kind of number becomes another.

use super::domain::Digits;
use super::obstacle::Obstacle;

/// An optional minus sign, digits with no leading zero, and an optional fraction.
#[derive(Clone, Debug)]
pub struct Number(String);

impl Number {
    /// `007` and `1e3` are not taken, since they may be codes that only look like numbers.
    pub fn parse(text: &str) -> Result<Self, Obstacle> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let are_digits =
            |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
        match unsigned {
            "NaN" | "Infinity" => Err(Obstacle::NotFinite),
            _ if !are_digits(whole) || !are_digits(fraction) => Err(Obstacle::WrongType),
            _ if whole.len() > 1 && whole.starts_with('0') => Err(Obstacle::WrongType),
            _ if unsigned != text && unsigned.bytes().all(|it| b"0.".contains(&it)) => {
                Err(Obstacle::NegativeZero)
            }
            _ => Ok(Self(text.to_owned())),
        }
    }

    /// A whole float is exact. Any other stands for the shortest decimal that reads as it.
    pub fn of_float(number: f64, is_single: bool) -> Result<Self, Obstacle> {
        Self::parse(&match number {
            _ if !number.is_finite() => return Err(Obstacle::NotFinite),
            _ if number.fract() == 0.0 => format!("{number:.0}"),
            _ if is_single => (number as f32).to_string(),
            _ => number.to_string(),
        })
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn is_negative(&self) -> bool {
        self.0.starts_with('-')
    }

    /// The sign and whole digits, and the fraction without the zeros at its end.
    fn parts(&self) -> (&str, &str) {
        let (whole, fraction) = self.0.split_once('.').unwrap_or((&self.0, ""));
        (whole, fraction.trim_end_matches('0'))
    }

    pub fn integer(&self) -> Result<i128, Obstacle> {
        match self.parts() {
            (whole, "") => whole.parse().map_err(|_| Obstacle::OutOfRange),
            _ => Err(Obstacle::Rounded),
        }
    }

    pub fn float(&self, is_single: bool) -> Result<f64, Obstacle> {
        let nearest = if is_single { self.0.parse::<f32>().map(f64::from) } else { self.0.parse() };
        let nearest = nearest.ok().filter(|it| it.is_finite()).ok_or(Obstacle::OutOfRange)?;
        let is_same = Self::of_float(nearest, is_single).is_ok_and(|it| it.parts() == self.parts());
        if is_same { Ok(nearest) } else { Err(Obstacle::Rounded) }
    }

    /// With exactly as many digits after the point as the column has.
    pub fn scaled(&self, (precision, scale): Digits) -> Result<String, Obstacle> {
        let ((whole, fraction), places) = (self.parts(), usize::from(scale));
        match whole.trim_start_matches(['-', '0']).len() {
            length if length > usize::from(precision.saturating_sub(scale)) => {
                Err(Obstacle::OutOfRange)
            }
            _ if fraction.len() > places => Err(Obstacle::Rounded),
            _ if places == 0 => Ok(whole.to_owned()),
            _ => Ok(format!("{whole}.{fraction:0<places$}")),
        }
    }
}

/// Whether SQLite would turn the text into a number, in a column that prefers numbers.
pub fn looks_numeric(text: &str) -> bool {
    let text = text.trim_matches(|it: char| it.is_ascii_whitespace() || it == '\x0b');
    text.bytes().all(|it| b"0123456789+-.eE".contains(&it)) && text.parse::<f64>().is_ok()
}

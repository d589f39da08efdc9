//! Numbers as Redis reads and writes them.

use std::fmt::Write;

use arrayvec::ArrayString;

/// Reads an integer written in the one way that Redis would write it: no sign but a minus, no
/// leading zeros and no spaces.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 19 {
        return None;
    }
    // Nineteen digits cannot overflow a u64.
    let magnitude = digits.iter().try_fold(0u64, |sum, &byte| {
        byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0'))
    })?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Reads a float. Infinity must be spelt out: a number too large or too small to hold is refused,
/// and so is NaN.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    let number: f64 = text.parse().ok()?;
    let in_range = number.is_normal() || number.is_subnormal();
    let mantissa = || text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let spelt_out = || !number.is_nan() && !mantissa().any(|byte| matches!(byte, b'1'..=b'9'));
    (in_range || spelt_out()).then_some(number)
}

/// The shortest text that reads back as the same float, laid out as Redis lays it out.
pub struct Double(ArrayString<40>);

impl Double {
    #[inline]
    pub fn new(number: f64) -> Double {
        let mut text = ArrayString::new();
        let whole = number as i64;
        let is_plain_integer = (whole as f64).to_bits() == number.to_bits();
        if is_plain_integer && whole.unsigned_abs() <= 1 << 62 {
            text.push_str(itoa::Buffer::new().format(whole));
        } else {
            write_fraction(&mut text, number).expect("40 bytes hold any float");
        }
        Double(text)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<[u8]> for Double {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

fn write_fraction(out: &mut ArrayString<40>, number: f64) -> std::fmt::Result {
    if number.is_nan() {
        return out.write_str("nan");
    }
    if (1e-3..1e4).contains(&number.abs()) || number.is_infinite() || number == 0.0 {
        return write!(out, "{number}");
    }
    let mut scientific = ArrayString::<40>::new();
    write!(scientific, "{number:e}")?;
    let (mantissa, exponent) = scientific.split_once('e').expect("`{:e}` writes an exponent");
    let exponent: i32 = exponent.parse().expect("`{:e}` writes a decimal exponent");
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let last_digit_power = exponent - digits + 1;
    let plain = match last_digit_power {
        0.. => exponent.abs() < digits + 7,
        _ => last_digit_power > -7 || exponent.abs() < 4,
    };
    if plain { write!(out, "{number}") } else { write!(out, "{mantissa}e{exponent:+}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_integers_are_read() {
        for number in [0, 7, -7, 1000, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(number.to_string().as_bytes()), Some(number));
        }
        let too_large = ["9223372036854775808", "-9223372036854775809", "99999999999999999999"];
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0"].into_iter().chain(too_large) {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn floats_out_of_range_are_refused() {
        for text in ["", " 1", "1 ", "nan", "1e999", "1e-999", "1x"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
        for (text, number) in [("+inf", f64::INFINITY), ("0e5", 0.0), ("-.5", -0.5)] {
            assert_eq!(parse_double(text.as_bytes()), Some(number));
        }
    }

    #[test]
    fn floats_are_written_as_redis_writes_them() {
        for text in ["0", "-0", "3", "0.1", "-inf", "1e-7", "0.000001", "1.5e+30", "1e+19"] {
            assert_eq!(Double::new(text.parse().unwrap()).as_str(), text);
        }
        assert_eq!(Double::new(1e18).as_str(), "1000000000000000000");
    }
}

//! Numbers as Redis reads and writes them.

use std::fmt::Write;

use arrayvec::ArrayString;

use crate::grisu::Decimal;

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
#[inline]
pub fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(integer) = parse_integer(text) {
        return Some(integer as f64);
    }
    let number = parse_float(text)?;
    let is_lost = |number: f64| match split_sign(text).1 {
        [b'i' | b'I', ..] => false,
        _ if number.is_infinite() => true,
        [b'0', b'x' | b'X', hex @ ..] => has_nonzero_digit(hex, b'p'),
        decimal => has_nonzero_digit(decimal, b'e'),
    };
    (number.is_normal() || number.is_subnormal() || !is_lost(number)).then_some(number)
}

/// Reads a float as Redis reads the end of a range. It may follow spaces, it ends at a zero byte,
/// no text means zero, and one that is out of range is rounded.
#[inline]
pub fn parse_double_leniently(text: &[u8]) -> Option<f64> {
    parse_double(text).or_else(|| match text.split(|&byte| byte == 0).next()? {
        b"" => Some(0.0),
        text => parse_float(text.trim_ascii_start()),
    })
}

/// Any number that C can spell, except NaN.
fn parse_float(text: &[u8]) -> Option<f64> {
    match split_sign(text) {
        (sign, [b'0', b'x' | b'X', hex @ ..]) => Some(sign * parse_hex(str::from_utf8(hex).ok()?)?),
        _ => str::from_utf8(text).ok()?.parse().ok().filter(|number: &f64| !number.is_nan()),
    }
}

/// Hexadecimal digits, perhaps with a point, and then perhaps a power of two, as in `1.8p3`.
fn parse_hex(text: &str) -> Option<f64> {
    let (digits, power) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut power = i64::from(power.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let mut mantissa = 0u64;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if mantissa < 1 << 60 {
            mantissa = mantissa << 4 | digit;
        } else {
            // Digits this far down can only break a tie in rounding.
            mantissa |= digit.min(1);
            power += 4;
        }
    }
    // In two steps, as the power alone may be out of range.
    let power = power.clamp(-2000, 2000) as i32;
    let number = mantissa as f64 * 2f64.powi(power / 2) * 2f64.powi(power - power / 2);
    (whole.len() + fraction.len() > 0).then_some(number)
}

fn split_sign(text: &[u8]) -> (f64, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1.0, rest),
        [b'+', rest @ ..] | rest => (1.0, rest),
    }
}

fn has_nonzero_digit(number: &[u8], exponent_mark: u8) -> bool {
    let mut mantissa = number.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&exponent_mark));
    mantissa.any(|byte| !matches!(byte, b'0' | b'.'))
}

/// Text that reads back as the same float, with Redis's digits and layout.
pub struct Double(ArrayString<40>);

impl Double {
    #[inline]
    pub fn new(number: f64) -> Double {
        let mut text = Double(ArrayString::new());
        let whole = number as i64;
        let is_plain_integer = (whole as f64).to_bits() == number.to_bits();
        if is_plain_integer && whole.unsigned_abs() <= 1 << 62 {
            text.push(itoa::Buffer::new().format(whole));
        } else {
            text.push_float(number);
        }
        text
    }

    /// As C's `%.17g` writes it.
    pub fn with_17_digits(number: f64) -> Double {
        const FITS: &str = "40 bytes hold 17 digits";
        if !number.is_finite() || (number.fract() == 0.0 && number.abs() < 1e17) {
            return Double::new(number);
        }
        let mut digits = ArrayString::<40>::new();
        write!(digits, "{number:.16e}").expect(FITS);
        let (mantissa, exponent) = digits.split_once('e').expect("`{:e}` writes an exponent");
        let exponent: i32 = exponent.parse().expect("`{:e}` writes a decimal exponent");
        let mut text = ArrayString::new();
        if (-4..17).contains(&exponent) {
            write!(text, "{number:.*}", (16 - exponent) as usize).expect(FITS);
            text.truncate(text.trim_end_matches('0').len());
        } else {
            let mantissa = mantissa.trim_end_matches('0').trim_end_matches('.');
            write!(text, "{mantissa}e{exponent:+03}").expect(FITS);
        }
        Double(text)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn push_float(&mut self, number: f64) {
        if number.is_nan() {
            return self.push("nan");
        }
        if number.is_sign_negative() {
            self.push("-");
        }
        match number.abs() {
            0.0 => self.push("0"),
            f64::INFINITY => self.push("inf"),
            magnitude => self.push_decimal(Decimal::new(magnitude)),
        }
    }

    fn push_decimal(&mut self, Decimal { digits, exponent }: Decimal) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(digits);
        let zeros = |count: i32| &"0000000"[..count as usize];
        let whole_digits = digits.len() as i32 + exponent;
        let magnitude = whole_digits - 1;
        let is_plain_fraction = (-6..0).contains(&exponent) || magnitude.abs() < 4;
        if (0..8).contains(&exponent) {
            self.push_all([digits, zeros(exponent)]);
        } else if is_plain_fraction && whole_digits > 0 {
            let (whole, fraction) = digits.split_at(whole_digits as usize);
            self.push_all([whole, ".", fraction]);
        } else if is_plain_fraction {
            self.push_all(["0.", zeros(-whole_digits), digits]);
        } else {
            let (first, rest) = digits.split_at(1);
            self.push_all([first, if rest.is_empty() { "" } else { "." }, rest]);
            let mark = if magnitude < 0 { "e" } else { "e+" };
            self.push_all([mark, itoa::Buffer::new().format(magnitude)]);
        }
    }

    #[inline]
    fn push(&mut self, text: &str) {
        self.0.push_str(text);
    }

    fn push_all<const N: usize>(&mut self, parts: [&str; N]) {
        parts.into_iter().for_each(|part| self.push(part));
    }
}

impl AsRef<[u8]> for Double {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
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
        for text in ["", " 1", "1 ", "nan", "1e999", "1e-999", "1x", "0x", "0xep-9999", "--0x1"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
        for (text, number) in
            [("+inf", f64::INFINITY), ("0e5", 0.0), ("-.5", -0.5), ("-0x1.8p3", -12.0)]
        {
            assert_eq!(parse_double(text.as_bytes()), Some(number));
        }
    }

    #[test]
    fn floats_are_written_as_redis_writes_them() {
        for text in ["0", "-0", "3", "0.1", "-inf", "1e-7", "0.000001", "1.5e+30", "1e+19"] {
            assert_eq!(Double::new(text.parse().unwrap()).as_str(), text);
        }
        assert_eq!(Double::new(1e18).as_str(), "1000000000000000000");
        assert_eq!(Double::new(1e23).as_str(), "99999999999999990000000");
        for text in ["1234.1234567", "1.23451234567e+4", "1.234567e-4", "5e-324"] {
            assert_eq!(Double::new(text.parse().unwrap()).as_str(), text);
        }
        for text in ["0.10000000000000001", "9.9999999999999995e-08", "1e+20", "-0", "2.5"] {
            assert_eq!(Double::with_17_digits(text.parse().unwrap()).as_str(), text);
        }
    }

    #[test]
    fn a_written_float_reads_back_the_same() {
        let spread = (0..20_000u64).map(|step| step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let powers_of_two = (1..2047).flat_map(|exponent| [exponent << 52, (exponent << 52) - 1]);
        for number in spread.chain(powers_of_two).map(f64::from_bits).filter(|n| !n.is_nan()) {
            for text in [Double::new(number), Double::with_17_digits(number)] {
                assert_eq!(parse_double(text.as_ref()), Some(number), "{}", text.as_str());
            }
        }
    }

    #[test]
    fn the_end_of_a_range_is_read_leniently() {
        for (text, number) in [("", 0.0), (" 1", 1.0), ("1e999", f64::INFINITY), ("2\0x", 2.0)] {
            assert_eq!(parse_double_leniently(text.as_bytes()), Some(number), "{text:?}");
        }
        for text in [" ", "1 ", "nan", "x"] {
            assert_eq!(parse_double_leniently(text.as_bytes()), None, "{text:?}");
        }
    }
}

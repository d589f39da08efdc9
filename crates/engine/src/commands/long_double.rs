//! The 80-bit floats in which Redis adds, so that 0.1 + 0.2 is 0.3 here too.

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use crate::Outcome;

/// Longer text is not a number. The largest finite value takes 4,933 digits.
const MAX_TEXT: usize = 5 * 1024;
const DECIMALS: u32 = 17;

#[derive(Clone, Copy)]
pub(super) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    /// Refuses NaN, and numbers too large or too small to hold.
    pub(super) fn parse(text: &[u8]) -> Option<LongDouble> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT)?;
        // The standard library judges the syntax, and the spellings of infinity.
        let rough = text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
        if !text.bytes().any(|byte| byte.is_ascii_digit()) {
            let infinity = X87DoubleExtended::INFINITY;
            return Some(LongDouble(if rough < 0.0 { -infinity } else { infinity }));
        }
        let parsed = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let vanished = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
        (parsed.value.is_finite() && !vanished).then_some(LongDouble(parsed.value))
    }

    pub(super) fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, to 17 decimal places without trailing zeros.
    pub(super) fn plus(self, other: LongDouble) -> Outcome<String> {
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return Err("ERR increment would produce NaN or Infinity".into());
        }
        let bits = sum.to_bits();
        let (significand, exponent) = (u128::from(bits as u64), (bits >> 64) as i32 & 0x7fff);
        let Ok(fraction_bits) = u32::try_from(16383 + 63 - exponent) else {
            // A whole number, too long for any integer type.
            return Ok(format!("{sum:MAX_TEXT$.MAX_TEXT$}"));
        };
        let unit = 10u128.pow(DECIMALS);
        let scaled = shift_rounding_to_even(significand * unit, fraction_bits);
        let sign = if sum.is_negative() && scaled != 0 { "-" } else { "" };
        let text = format!("{sign}{}.{:017}", scaled / unit, scaled % unit);
        Ok(text.trim_end_matches('0').trim_end_matches('.').to_owned())
    }
}

fn shift_rounding_to_even(number: u128, bits: u32) -> u128 {
    if !(1..u128::BITS).contains(&bits) {
        return number.unbounded_shr(bits);
    }
    let (kept, dropped, half) = (number >> bits, number & ((1 << bits) - 1), 1 << (bits - 1));
    kept + u128::from(dropped > half || dropped == half && kept % 2 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(first: &str, second: &str) -> Option<String> {
        LongDouble::parse(first.as_bytes())?.plus(LongDouble::parse(second.as_bytes())?).ok()
    }

    #[test]
    fn sums_have_the_digits_that_redis_gives() {
        for (first, second, expected) in [
            ("0.1", "0.2", "0.3"),
            ("10.5", "5.0e3", "5010.5"),
            ("1", "-1", "0"),
            ("0", "-1e-30", "0"),
            ("-.5", "+1.", "0.5"),
            ("100", "0", "100"),
            ("17179869184", "1.1", "17179869185.09999999962747097"),
            ("1e30", "0", "1000000000000000000024696061952"),
            ("1e20", "0", "100000000000000000000"),
        ] {
            assert_eq!(sum(first, second).as_deref(), Some(expected));
        }
    }

    #[test]
    fn what_is_not_a_finite_number_is_refused() {
        for text in ["", " 1", "1 ", "nan", "inf", "1e5000", "1e-5000", "1e99999999999999999999"] {
            assert_eq!(sum("1", text), None, "{text:?}");
        }
    }
}

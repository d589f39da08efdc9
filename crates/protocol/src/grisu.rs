//! The decimal digits of a float, by Loitsch's Grisu2.
//!
//! The digits always read back as the same float. Now and then they are not the fewest that would,
//! or not the nearest, and so they differ from the standard library's. They are the ones that Redis
//! sends.

/// `digits` times ten to the power of `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Decimal {
    pub(crate) digits: u64,
    pub(crate) exponent: i32,
}

impl Decimal {
    /// The number must be finite and above zero.
    pub(crate) fn new(number: f64) -> Decimal {
        let [low, exact, high] = Binary::with_bounds(number);
        let (power, scale) = scale_for(high.exponent);
        let [low, exact, high] = [low, exact, high].map(|binary| binary.times(scale));
        // Each product may be one unit out, so the bounds are drawn in by as much.
        let top = high.mantissa - 1;
        let (mut width, mut to_exact) = (top - (low.mantissa + 1), top - exact.mantissa);

        // Takes digits from `top` until what is left of it is within the bounds.
        let point = high.exponent.unsigned_abs();
        let (mut whole, mut fraction) = ((top >> point) as u32, top & ((1 << point) - 1));
        let mut decimal = Decimal { digits: 0, exponent: 0 };
        for place in (0..=whole.ilog10()).rev() {
            let unit = 10u32.pow(place);
            decimal.push((whole / unit).into(), place as i32 - power);
            whole %= unit;
            let rest = (u64::from(whole) << point) + fraction;
            if rest <= width {
                return decimal.lowered(rest, u64::from(unit) << point, to_exact, width);
            }
        }
        loop {
            (fraction, width, to_exact) = (fraction * 10, width * 10, to_exact * 10);
            decimal.push(fraction >> point, decimal.exponent - 1);
            fraction &= (1 << point) - 1;
            if fraction < width {
                return decimal.lowered(fraction, 1 << point, to_exact, width);
            }
        }
    }

    fn push(&mut self, digit: u64, exponent: i32) {
        *self = Decimal { digits: self.digits * 10 + digit, exponent };
    }

    /// Lowers the last digit, which is worth `unit`, while that comes closer to the exact value and
    /// stays within the bounds. `rest`, `to_exact` and `width` are measured down from the top one.
    fn lowered(mut self, mut rest: u64, unit: u64, to_exact: u64, width: u64) -> Decimal {
        while rest < to_exact
            && width - rest >= unit
            && (rest + unit).abs_diff(to_exact) < to_exact - rest
        {
            self.digits -= 1;
            rest += unit;
        }
        self
    }
}

/// `mantissa` times two to the power of `exponent`.
#[derive(Clone, Copy)]
struct Binary {
    mantissa: u64,
    exponent: i32,
}

impl Binary {
    /// A number, between the points halfway to its neighbours. All three have one exponent.
    fn with_bounds(number: f64) -> [Binary; 3] {
        const HIDDEN_BIT: u64 = 1 << 52;
        let fraction = number.to_bits() % HIDDEN_BIT;
        let (mantissa, exponent) = match (number.to_bits() / HIDDEN_BIT) as i32 {
            0 => (fraction, -1074),
            biased => (fraction + HIDDEN_BIT, biased - 1075),
        };
        let quarters = 4 * mantissa;
        let below = if mantissa == HIDDEN_BIT { 1 } else { 2 };
        let shift = (quarters + 2).leading_zeros();
        [quarters - below, quarters, quarters + 2].map(|mantissa| Binary {
            mantissa: mantissa << shift,
            exponent: exponent - 2 - shift as i32,
        })
    }

    fn times(self, other: Binary) -> Binary {
        let product = u128::from(self.mantissa) * u128::from(other.mantissa);
        let mantissa = ((product + (1 << 63)) >> 64) as u64;
        Binary { mantissa, exponent: self.exponent + other.exponent + 64 }
    }

    /// Worked out with twice the precision that is kept.
    const fn power_of_ten(mut power: i32) -> Binary {
        const SPARE_BITS: u32 = 4;
        let (mut mantissa, mut exponent) = (1u128 << 123, -123);
        while power != 0 {
            mantissa = if power > 0 { mantissa * 10 } else { (mantissa << SPARE_BITS) / 10 };
            let excess = SPARE_BITS - mantissa.leading_zeros();
            mantissa >>= excess;
            exponent += excess as i32 - if power > 0 { 0 } else { SPARE_BITS as i32 };
            power -= power.signum();
        }
        Binary { mantissa: ((mantissa + (1 << 59)) >> 60) as u64, exponent: exponent + 60 }
    }
}

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

static POWERS_OF_TEN: [Binary; 87] = {
    let (mut powers, mut index) = ([Binary { mantissa: 0, exponent: 0 }; 87], 0);
    while index < powers.len() {
        powers[index] = Binary::power_of_ten(FIRST_POWER + index as i32 * POWER_STEP);
        index += 1;
    }
    powers
};

/// A power of ten, and its value, that leaves a number with 32 to 60 bits after the point.
fn scale_for(exponent: i32) -> (i32, Binary) {
    // Two powers may do, and they can give different digits. The first guess settles which.
    let guess = (f64::from(-exponent - 87) * std::f64::consts::LOG10_2) as i32;
    let mut index = (guess - FIRST_POWER) / POWER_STEP;
    loop {
        let scale = POWERS_OF_TEN[index as usize];
        match exponent + scale.exponent + 64 {
            ..-60 => index += 1,
            -60..=-32 => return (FIRST_POWER + index * POWER_STEP, scale),
            _ => index -= 1,
        }
    }
}

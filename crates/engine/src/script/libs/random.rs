//! `math.random`, from POSIX's 48-bit generator, so that a seed gives what it does in Redis.

use mlua::{Lua, Result};

use super::{Arguments, Module, fail, with_run};

pub(super) struct Generator(u64);

impl Generator {
    fn new(seed: u32) -> Generator {
        Generator(u64::from(seed) << 16 | 0x330e)
    }

    /// At least 0, and less than 1.
    fn fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(0x5_deec_e66d).wrapping_add(0xb) % (1 << 48);
        f64::from((self.0 >> 17) as i32 % i32::MAX) / f64::from(i32::MAX)
    }
}

pub(super) fn define(module: &Module<'_>) -> Result<()> {
    module.function("random", random)?.function("randomseed", seed).map(drop)
}

fn random(lua: &Lua, args: Arguments) -> Result<f64> {
    let fraction = with_run(|run| {
        let unseeded = || Generator::new(run.cx.services.rng.u32(..));
        run.state.libraries.random.get_or_insert_with(unseeded).fraction()
    });
    let (least, most) = match args.len() {
        0 => return Ok(fraction),
        1 => (1, args.integer(lua, 0)?),
        2 => (args.integer(lua, 0)?, args.integer(lua, 1)?),
        _ => return fail("wrong number of arguments"),
    };
    if least > most {
        return args.refuse(args.len() - 1, "interval is empty");
    }
    Ok((fraction * (most as f64 - least as f64 + 1.0)).floor() + least as f64)
}

fn seed(lua: &Lua, args: Arguments) -> Result<()> {
    let generator = Generator::new(args.integer(lua, 0)? as u32);
    with_run(|run| run.state.libraries.random = Some(generator));
    Ok(())
}

use std::time::Duration;

/// Makes the model's free choices.
///
/// The answer 0, or `false`, always picks the simplest behaviour, so a recorded run gets simpler as
/// its answers shrink. It is called under the model's lock and must not call back into the model.
pub trait Chooser: Send {
    /// A number in `0..bound`. `bound` is at least 1.
    fn below(&mut self, bound: u32) -> u32;

    /// True about once in `odds` times. `odds` is at least 1.
    fn one_in(&mut self, odds: u32) -> bool {
        self.below(odds) + 1 == odds
    }
}

impl dyn Chooser + '_ {
    /// A span from zero to `longest`, in eighths.
    pub(crate) fn up_to(&mut self, longest: Duration) -> Duration {
        longest / 8 * self.below(9)
    }
}

/// Always answers 0, which picks the simplest behaviour.
#[derive(Clone, Copy, Debug, Default)]
pub struct AlwaysZero;

impl Chooser for AlwaysZero {
    fn below(&mut self, _: u32) -> u32 {
        0
    }
}

/// How long something takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delays {
    /// The least that it takes.
    pub base: Duration,
    /// It takes longer once in this many times. With 0 it never does, and no choice is made.
    pub slow_one_in: u32,
    /// The most that is added then. The addition is this, halved from zero to ten times.
    pub longest: Duration,
}

impl Delays {
    /// No time at all.
    pub const NONE: Self = Self { base: Duration::ZERO, slow_one_in: 0, longest: Duration::ZERO };

    pub(crate) fn draw(self, chooser: &mut dyn Chooser) -> Duration {
        const HALVINGS: u32 = 10;
        if self.slow_one_in == 0 || !chooser.one_in(self.slow_one_in) {
            return self.base;
        }
        self.base.saturating_add(self.longest / (1 << (HALVINGS - chooser.below(HALVINGS + 1))))
    }
}

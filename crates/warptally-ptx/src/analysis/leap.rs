//! Takes an abstract thread over many trips of a loop at once, by induction.
//!
//! One trip is run with a symbol for its number. If that decides every test, and each register moves by the step that was
//! assumed, then all the trips that the symbol stands for take that path. A register with no steady step is forgotten.

use super::linear::{Doubt, Linear, Truth};
use super::thread::Thread;
use crate::alu::Ty;
use crate::program::Register;

/// Shorter runs of trips are gone through one by one.
pub const MIN_TRIPS: u64 = 64;
const MAX_TRIPS: u64 = 1 << 40;

/// How each register changes in a trip: by this step with its truth kept, or in no steady way.
type Steps = Vec<Option<i64>>;

/// A thread's registers at the head of a loop.
pub struct Head {
    numbers: Vec<Linear>,
    truths: Vec<Truth>,
}

impl Head {
    pub fn of(thread: &Thread) -> Self {
        Self { numbers: thread.numbers.clone(), truths: thread.truths.clone() }
    }

    fn steps_to(&self, thread: &Thread, registers: &[Register]) -> Steps {
        let step = |(at, register): (usize, &Register)| {
            let step = self.numbers[at].step_to(&thread.numbers[at], Ty::unsigned(register.bits.into()));
            step.filter(|_| self.truths[at] == thread.truths[at])
        };
        registers.iter().enumerate().map(step).collect()
    }

    /// Puts the thread that many `trips` past this head.
    fn advance(&self, thread: &mut Thread, registers: &[Register], steps: &Steps, trips: &Linear) {
        for (at, (number, truth)) in self.numbers.iter().zip(&self.truths).enumerate() {
            (thread.numbers[at], thread.truths[at]) = match steps[at] {
                Some(0) => (*number, *truth),
                Some(step) => (thread.symbols.add(number, trips, step), *truth),
                None => {
                    let is_data = number.known().is_none() && thread.symbols.doubt(&[*number]) == Doubt::Data;
                    let doubt = |is_data| if is_data { Doubt::Data } else { Doubt::Trips };
                    let ty = Ty::unsigned(registers[at].bits.into());
                    (thread.symbols.any(ty, doubt(is_data)), Err(doubt(*truth == Err(Doubt::Data))))
                }
            };
        }
    }
}

/// The thread is at the head of a loop, and was at `before` a trip ago. `trip` runs it on, and says whether it came back to
/// the head. This gives whether there was a leap; if not, the thread is as it was.
pub fn leap(
    thread: &mut Thread,
    before: &Head,
    registers: &[Register],
    mut trip: impl FnMut(&mut Thread) -> bool,
) -> bool {
    let (head, seen) = (Head::of(thread), before.steps_to(thread, registers));
    // The steps that hold for so many trips, if those take one path.
    let mut attempt = |trips: u64| {
        let mut steps = seen.clone();
        loop {
            let kept = thread.trying(|thread| {
                let number = thread.symbols.between(0, i128::from(trips) - 1, Doubt::Trips);
                head.advance(thread, registers, &steps, &number);
                let start = Head::of(thread);
                trip(thread).then(|| start.steps_to(thread, registers))
            })?;
            let kept = Steps::from_iter(steps.iter().zip(kept).map(|(&step, kept)| step.filter(|_| step == kept)));
            if kept == steps {
                return Some(steps);
            }
            steps = kept;
        }
    };
    let Some(mut steps) = attempt(MIN_TRIPS) else { return false };
    let (mut proven, mut failed) = (MIN_TRIPS, MAX_TRIPS);
    while failed - proven > 1 {
        let trips = proven.midpoint(failed).min(proven * MIN_TRIPS);
        match attempt(trips) {
            Some(held) => (proven, steps) = (trips, held),
            None => failed = trips,
        }
    }
    head.advance(thread, registers, &steps, &Linear::constant(proven));
    true
}

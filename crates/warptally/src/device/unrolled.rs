//! What `#[unroll]` becomes over a range of constants that the macro cannot evaluate.

pub struct Unrolled<I, F> {
    items: I,
    body: F,
}

macro_rules! doublings {
    ($($whole:ident = 2 * $half:ident;)*) => {$(
        #[inline(always)]
        fn $whole(&mut self) {
            self.$half();
            self.$half();
        }
    )*};
}

impl<I: Iterator, F: FnMut(I::Item)> Unrolled<I, F> {
    #[inline(always)]
    pub fn new(items: I, body: F) -> Self {
        Self { items, body }
    }

    /// `COPIES` is a power of two up to 256.
    #[inline(always)]
    pub fn run<const COPIES: usize>(&mut self) {
        match const { COPIES } {
            1 => self.once(),
            2 => self.times_2(),
            4 => self.times_4(),
            8 => self.times_8(),
            16 => self.times_16(),
            32 => self.times_32(),
            64 => self.times_64(),
            128 => self.times_128(),
            _ => self.times_256(),
        }
    }

    /// What is left of a longer range stays a loop.
    #[inline(always)]
    pub fn finish(self) {
        self.items.for_each(self.body);
    }

    #[inline(always)]
    fn once(&mut self) {
        if let Some(item) = self.items.next() {
            (self.body)(item);
        }
    }

    doublings! {
        times_2 = 2 * once;
        times_4 = 2 * times_2;
        times_8 = 2 * times_4;
        times_16 = 2 * times_8;
        times_32 = 2 * times_16;
        times_64 = 2 * times_32;
        times_128 = 2 * times_64;
        times_256 = 2 * times_128;
    }
}

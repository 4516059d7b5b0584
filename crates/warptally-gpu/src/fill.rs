//! Fills a large buffer on the GPU, so that it is neither sent nor kept twice.

use warptally_core::{Buffer, Fill, Real, Scalar};

use crate::protocol::{Id, Kernel};

pub const PTX: &str = include_str!("fill.ptx");
/// A smaller buffer is sent, and restored from a copy.
const MIN_BYTES: u64 = 256 << 20;
const BLOCK: u32 = 256;
const GRID: u32 = 4096;

/// Element `i` comes from `r`, which is output `i` of SplitMix64.
#[derive(Clone, Copy)]
pub struct Recipe {
    seed: u64,
    /// With a `float_shift` of 0 it is `a + r mod b + i * step`, where a `b` of 0 stands for 2^64. Otherwise these are
    /// two `f64`, and it lies between them at the share that `r >> float_shift` gives.
    a: u64,
    b: u64,
    step: i64,
    float_shift: u32,
}

impl Recipe {
    /// `None` if the buffer is small, or only the CPU can make its contents.
    pub fn of(buffer: &Buffer) -> Option<Self> {
        Self::of_any_size(buffer).filter(|_| buffer.bytes() > MIN_BYTES)
    }

    fn of_any_size(Buffer { element, fill, .. }: &Buffer) -> Option<Self> {
        let integers = |seed, a, b, step| Some(Self { seed, a, b, step, float_shift: 0 });
        let floats = |seed, low: Real, high: Real, float_shift| {
            (element.is_float() && element.size() > 1).then_some(Self {
                seed,
                a: low.0,
                b: high.0,
                step: 0,
                float_shift,
            })
        };
        match (fill, element.is_float()) {
            (&Fill::Constant(bits), _) => integers(0, bits, 1, 0),
            (&Fill::Integers { first, count, seed }, _) => integers(seed, first, count, 0),
            (&Fill::Random { seed }, false) => integers(seed, 0, 0, 0),
            (&Fill::Below { bound, seed }, false) => integers(seed, 0, bound, 0),
            (&Fill::Step(step), false) => integers(0, 0, 1, step),
            (&Fill::Random { seed }, true) => floats(seed, Real::new(0.0), Real::new(1.0), 40),
            (&Fill::Uniform { low, high, seed }, _) => floats(seed, low, high, 11),
            _ => None,
        }
    }

    /// The launch that fills `buffer` at `address`. `module` is [`PTX`].
    pub fn kernel(self, module: Id, buffer: &Buffer, address: u64) -> Kernel {
        let wide = [address, buffer.len, self.seed, self.a, self.b, self.step as u64].map(|it| it.to_le_bytes().into());
        let narrow = [buffer.element.size() as u32, self.float_shift, (buffer.element == Scalar::Bf16).into()];
        Kernel {
            module,
            name: "fill".to_owned(),
            grid: [GRID, 1, 1],
            block: [BLOCK, 1, 1],
            dynamic_shared: 0,
            cluster: None,
            cooperative: false,
            args: wide.into_iter().chain(narrow.map(|it| it.to_le_bytes().into())).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use warptally_core::{Arg, BlockTrace, CacheState, Dim3, Executor, Launch, Memory, Placement, Value};
    use warptally_ptx::{Module, Purpose};

    use super::*;

    /// What the kernel leaves in the buffer, when the interpreter runs it as one block.
    fn filled(buffer: &Buffer, recipe: Recipe) -> Vec<u8> {
        let number = |bytes: &Vec<u8>| Value::Scalar {
            ty: if bytes.len() == 8 { Scalar::U64 } else { Scalar::U32 },
            bits: bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        };
        let Kernel { name, args, .. } = recipe.kernel(0, buffer, 0);
        let values = [Value::Pointer { buffer: 0, offset: 0 }].into_iter().chain(args[1..].iter().map(number));
        let launch = Launch {
            kernel: name,
            grid: Dim3::new(1, 1, 1),
            block: Dim3::new(BLOCK, 1, 1),
            dynamic_shared: 0,
            variables: Vec::new(),
            grouping: Default::default(),
            cache: CacheState::Cold,
            buffers: vec![Buffer { fill: Fill::Zeros, ..buffer.clone() }],
            args: values.map(|value| Arg { name: String::new(), value }).collect(),
        };
        let kernel = Module::parse(PTX, "fill.ptx").unwrap().kernel(&launch.kernel).unwrap();
        let mut memory = Memory::new(&launch.buffers);
        let executor = kernel.bind(&launch, &memory, Purpose::Results).unwrap();
        executor.worker().run_block(Dim3::new(0, 0, 0), &mut BlockTrace::default()).unwrap();
        drop(executor);
        memory.all()[0].to_vec()
    }

    #[test]
    fn the_kernel_makes_the_bits_that_the_cpu_does() {
        use Scalar::*;
        let fills = [
            Fill::Random { seed: 3 },
            Fill::Below { bound: 1000, seed: 4 },
            Fill::Step(-7),
            Fill::Constant(0x38),
            Fill::Integers { first: -50_i64 as u64, count: 100, seed: 5 },
            Fill::Uniform { low: Real::new(-1.5), high: Real::new(300.0), seed: 6 },
        ];
        let mut checked = 0;
        for (element, fill) in
            [U8, I16, U32, I64, E4m3, F16, Bf16, F32, F64].iter().flat_map(|&it| fills.clone().map(|fill| (it, fill)))
        {
            let buffer =
                Buffer { name: "x".into(), element, len: 50_001, fill, upload: false, placement: Placement::Device };
            let Some(recipe) = Recipe::of_any_size(&buffer) else { continue };
            let mut expected = vec![0; buffer.bytes() as usize];
            buffer.fill.write(element, 0, &mut expected);
            assert!(filled(&buffer, recipe) == expected, "{buffer:?}");
            checked += 1;
        }
        assert_eq!(checked, 38);
    }
}

//! Names what a kernel uses and the executor lacks.

/// Of one feature, in a message.
const EXAMPLES_SHOWN: usize = 4;

pub const TEXTURES: &str = "textures";
pub const SURFACES: &str = "surfaces";
pub const WIDE_VALUES: &str = "128-bit scalars";

/// Each feature, with how its instructions begin. The first that fits decides.
const BY_INSTRUCTION: [(&str, &str); 9] = [
    ("Blackwell's tensor cores", "tcgen05"),
    ("Blackwell's launch control", "clusterlaunchcontrol"),
    ("Blackwell's bulk stores", "st.bulk"),
    ("sparse products", "mma.sp mma.sp::ordered_metadata wgmma.mma_async.sp"),
    (TEXTURES, "tex tld4 txq istypep"),
    (SURFACES, "suld sust sured suq"),
    ("cache control", "prefetchu applypriority discard"),
    ("stack allocation", "alloca stacksave stackrestore"),
    (
        "video instructions",
        "vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 \
         vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4",
    ),
];

/// Each feature, with the parts of an opcode that show it wherever they stand.
const BY_PART: [(&str, &str); 7] = [
    ("im2col copies", "im2col im2col::w"),
    ("multimem addresses", "multimem"),
    ("products of 4-bit and 1-bit integers", "s4 u4 b1"),
    (WIDE_VALUES, "b128"),
    ("pairs of `f32`", "f32x2"),
    ("stochastic rounding", "rs"),
    ("4-bit, 6-bit and scale floats", "e2m1x2 e2m3x2 e3m2x2 ue8m0x2"),
];

/// One use of a feature.
pub struct Need {
    pub feature: String,
    /// As the PTX spells it; may be empty.
    pub example: String,
}

impl Need {
    pub fn new(feature: impl Into<String>, example: impl Into<String>) -> Self {
        Self { feature: feature.into(), example: example.into() }
    }

    /// `None` unless the opcode belongs to a feature with a name.
    pub fn of_opcode(opcode: &str) -> Option<Self> {
        let begins = |start: &&str| opcode.strip_prefix(start).is_some_and(|it| it.is_empty() || it.starts_with('.'));
        let by_instruction =
            |(feature, starts): &(&str, &str)| Some(Self::new(*feature, starts.split(' ').find(begins)?));
        let by_part = |(feature, parts): &(&str, &str)| {
            let part = opcode.split('.').find(|part| parts.split(' ').any(|it| it == *part))?;
            Some(Self::new(*feature, if begins(&part) { part.to_owned() } else { format!(".{part}") }))
        };
        BY_INSTRUCTION.iter().find_map(by_instruction).or_else(|| BY_PART.iter().find_map(by_part))
    }
}

/// Each feature that a kernel lacks, with its examples, in the order in which they were met.
#[derive(Default)]
pub struct Missing {
    /// Of the first.
    pub line: Option<u32>,
    features: Vec<(String, Vec<String>)>,
}

impl Missing {
    pub fn note(&mut self, Need { feature, example }: Need, line: u32) {
        self.line.get_or_insert(line);
        let index = self.features.iter().position(|(known, _)| *known == feature).unwrap_or_else(|| {
            self.features.push((feature, Vec::new()));
            self.features.len() - 1
        });
        let (feature, examples) = &mut self.features[index];
        // "textures (`tex`)" would say nothing more.
        if !feature.starts_with(&example) && !examples.contains(&example) && examples.len() <= EXAMPLES_SHOWN {
            examples.push(example);
        }
    }

    /// Such as "sparse products (`mma.sp`), surfaces (`suld`) and textures".
    pub fn describe(&self) -> String {
        let describe = |(feature, examples): &(String, Vec<String>)| {
            let shown = Vec::from_iter(examples.iter().take(EXAMPLES_SHOWN).map(|it| format!("`{it}`"))).join(", ");
            match examples.len() {
                0 => feature.clone(),
                1..=EXAMPLES_SHOWN => format!("{feature} ({shown})"),
                _ => format!("{feature} ({shown} and more)"),
            }
        };
        match &Vec::from_iter(self.features.iter().map(describe))[..] {
            [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
            one => one.concat(),
        }
    }
}

//! The cases of every kernel that is linked into the program.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use warptally_core::{
    After, AllowedLine, Budget, CacheState, Case, CheckId, Dim3, Executor, Launch, Memory, Omission, Placement,
    Quantity, ReferenceFn, Results, Site, SourceCase,
};

use super::executor::{HAS_MODEL, Model, SourceExecutor};
use super::input::Input;
use super::plan::{Plan, Refusable};
use super::unwind;
use crate::access::{self, Access};
use crate::element::{bytes_of, is_valid};
use crate::handle::Buffer;
use crate::{Item, bf16, f16};

/// All cases, sorted by file and then by line.
pub fn cases() -> Vec<Box<dyn SourceCase>> {
    let mut sources = Vec::from_iter(WARPTALLY_CASES.iter().flatten().copied());
    sources.sort_by_key(|source| (source.file, source.line, source.name));
    sources.into_iter().map(|source| Box::new(source) as Box<dyn SourceCase>).collect()
}

/// The kernels that nothing can check, in the same order.
pub fn kernels_without_cases() -> Vec<(String, Site)> {
    let named = |kernel: &KernelWithoutCases| (kernel.name.to_owned(), site(kernel.file, kernel.line));
    let mut kernels: Vec<_> = WARPTALLY_UNCHECKED_KERNELS.iter().map(named).collect();
    kernels.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
    kernels
}

#[derive(Clone, Copy)]
pub struct CaseSource {
    /// `kernel/case`.
    pub name: &'static str,
    pub entry: &'static str,
    pub file: &'static str,
    pub line: u32,
    pub model: Model,
    pub bench: &'static [(&'static str, i128)],
    pub omission: Option<Omission<'static>>,
    pub after: Option<&'static str>,
    pub build: fn(&mut CaseBuilder) -> Refusable,
}

impl CaseSource {
    /// A program that only launches compiles no case.
    pub const fn if_modelled(self) -> Option<Self> {
        if HAS_MODEL { Some(self) } else { None }
    }
}

pub struct KernelWithoutCases {
    pub name: &'static str,
    pub file: &'static str,
    pub line: u32,
}

#[linkme::distributed_slice]
pub static WARPTALLY_CASES: [Option<CaseSource>];

#[linkme::distributed_slice]
pub static WARPTALLY_UNCHECKED_KERNELS: [KernelWithoutCases];

fn site(file: &str, line: u32) -> Site {
    Site { file: file.to_owned(), line }
}

impl SourceCase for CaseSource {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn case(&self, overrides: &[(&str, i128)]) -> Result<Case, String> {
        let mut builder = CaseBuilder {
            plan: Plan::new(self.entry, &self.model, None, None),
            overrides,
            parameters: Vec::new(),
            file: self.file,
            results: Results::Equal,
            reference: None,
            allow: Vec::new(),
            allowed_lines: Vec::new(),
            budgets: Vec::new(),
            shared: Vec::new(),
        };
        let site = site(self.file, self.line);
        unwind::catch_refusal(|| (self.build)(&mut builder).and_then(|()| builder.plan.validate()))
            .map_err(|reason| format!("{site}: case `{}` cannot be made: {reason}", self.name))?;
        let CaseBuilder { plan, results, reference, allow, allowed_lines, budgets, shared, .. } = builder;
        Ok(Case {
            name: self.name(),
            site,
            launch: plan.launch,
            outputs: plan.outputs,
            layouts: plan.layouts,
            results,
            reference,
            allow,
            allowed_lines,
            budgets,
            after: self.after.map(|case| After {
                case: case.into(),
                shared,
                is_by_name: false,
                read_later: Vec::new(),
            }),
        })
    }

    fn bench(&self) -> &[(&str, i128)] {
        self.bench
    }

    fn omission(&self) -> Option<Omission<'_>> {
        self.omission
    }

    fn after(&self) -> Option<&str> {
        self.after
    }

    fn executor<'a>(&self, launch: &'a Launch, memory: &'a Memory) -> Box<dyn Executor + 'a> {
        assert_eq!(launch.kernel, self.entry, "the launch is one of this kernel");
        Box::new(SourceExecutor::new(self.model, launch, memory))
    }
}

/// A `#[case]` is expanded to calls of these methods, in this order.
pub struct CaseBuilder<'a> {
    plan: Plan,
    overrides: &'a [(&'a str, i128)],
    parameters: Vec<&'static str>,
    file: &'static str,
    results: Results,
    reference: Option<ReferenceFn>,
    allow: Vec<CheckId>,
    allowed_lines: Vec<AllowedLine>,
    budgets: Vec<Budget>,
    shared: Vec<(usize, String)>,
}

impl CaseBuilder<'_> {
    /// Replaces the case's own value for a parameter, if the caller has asked for another.
    pub fn replace(&mut self, name: &'static str, value: &mut dyn Any) -> Refusable {
        self.parameters.push(name);
        if let Some(&(_, wanted)) = self.overrides.iter().rfind(|(other, _)| *other == name)
            && assign(value, wanted).is_none()
        {
            return Err(format!("the type of `{name}` cannot hold {wanted}"));
        }
        Ok(())
    }

    pub fn plan(&mut self, grid: Option<Dim3>, block: Option<Dim3>) -> Refusable<&mut Plan> {
        if let Some((name, _)) = self.overrides.iter().find(|(name, _)| !self.parameters.contains(name)) {
            let known = if self.parameters.is_empty() { "none".to_owned() } else { self.parameters.join(", ") };
            return Err(format!("the kernel has no scalar parameter `{name}`; it has {known}"));
        }
        (self.plan.grid, self.plan.block) = (grid, block);
        Ok(&mut self.plan)
    }

    /// Refuses an impossible launch before any input is made for it, and gives its grid and block.
    pub fn shapes(&self) -> Refusable<(Dim3, Dim3)> {
        self.plan.validate()?;
        Ok((self.plan.launch.grid, self.plan.launch.block))
    }

    pub fn input<B: Buffer>(&mut self, buffer: usize, input: Input<<B::Item as Item>::Element>) -> Refusable {
        let target = &mut self.plan.launch.buffers[buffer];
        if matches!(input, Input::Function(_)) && target.bytes() > Launch::MAX_GIVEN_BYTES {
            let (name, limit) = (&target.name, Launch::MAX_GIVEN_BYTES >> 30);
            return Err(format!(
                "`{name}` is past the limit of {limit} GiB for a closure; use a fill such as `random`"
            ));
        }
        target.fill = input.into_fill(buffer as u64, target.bytes()).by_field(self.plan.layouts[buffer].as_ref());
        Ok(())
    }

    /// Passes `None` for an optional buffer.
    pub fn omit(&mut self, buffer: usize) {
        self.plan.omit(buffer);
    }

    /// Makes a buffer the memory that an earlier case calls `name`.
    pub fn share(&mut self, buffer: usize, name: &str) {
        self.shared.push((buffer, name.into()));
    }

    pub fn cache(&mut self, cache: CacheState) {
        self.plan.launch.cache = cache;
    }

    pub fn upload(&mut self, buffers: &[usize]) {
        for (index, buffer) in self.plan.launch.buffers.iter_mut().enumerate() {
            buffer.upload = buffers.contains(&index);
        }
    }

    pub fn host(&mut self, buffers: &[usize]) {
        for &index in buffers {
            let buffer = &mut self.plan.launch.buffers[index];
            (buffer.placement, buffer.upload) = (Placement::Host, false);
        }
    }

    pub fn tolerance(&mut self, relative: f64, absolute: f64) -> Refusable {
        if ![relative, absolute].iter().all(|bound| bound.is_finite() && *bound >= 0.0) {
            return Err("a tolerance must be a finite number, 0 or more".to_owned());
        }
        self.results = Results::Within { relative, absolute };
        Ok(())
    }

    pub fn check(&mut self, check: Box<Check>) {
        self.results = Results::Check(Arc::new(move |before, after| {
            unwind::catch(|| check(&Snapshots { before, after }))
                .unwrap_or_else(|stop| Err(format!("{}: {}", stop.site, stop.detail)))
        }));
    }

    pub fn reference(&mut self, reference: Box<Reference>) {
        self.reference = Some(Arc::new(move |before| {
            unwind::catch(|| reference(&Snapshots { before, after: &[] }))
                .map_err(|stop| format!("{}: {}", stop.site, stop.detail))
        }));
    }

    pub fn unchecked(&mut self) {
        self.results = Results::Unchecked;
    }

    pub fn allow(&mut self, checks: &[CheckId]) {
        self.allow.extend(checks);
    }

    pub fn allow_line(&mut self, check: CheckId, file: &str, line: u32) {
        self.allowed_lines.push(AllowedLine { check, file: file.into(), line });
    }

    pub fn budget(&mut self, quantity: &'static str, limit: f64, line: u32) -> Refusable {
        if !limit.is_finite() {
            return Err(format!("its budget for `{quantity}` comes to {limit}"));
        }
        let quantity =
            Quantity::ALL.into_iter().find(|known| known.to_string() == quantity).expect("the macro checked it");
        self.budgets.push(Budget { quantity, limit, site: site(self.file, line) });
        Ok(())
    }
}

type Check = dyn Fn(&Snapshots) -> Result<(), String> + Send + Sync;
type Reference = dyn Fn(&Snapshots) -> Vec<Option<Vec<u8>>> + Send + Sync;

fn assign(target: &mut dyn Any, value: i128) -> Option<()> {
    macro_rules! first_that_fits {
        ($($($ty:ty)|* => $converted:expr,)*) => {$($(
            if let Some(target) = target.downcast_mut::<$ty>() {
                *target = $converted;
                return Some(());
            }
        )*)*};
    }
    first_that_fits! {
        u8 | u16 | u32 | u64 | usize | i8 | i16 | i32 | i64 | isize => value.try_into().ok()?,
        f32 | f64 => value as _,
        f16 => f16::from_f32(value as f32),
        bf16 => bf16::from_f32(value as f32),
        bool => value.try_into().ok()?,
    }
    None
}

/// What a check function is given for a buffer that the kernel both reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a, T> {
    pub before: &'a [T],
    pub after: &'a [T],
}

/// The bytes of a launch's buffers.
pub struct Snapshots<'a> {
    before: &'a [&'a [u8]],
    after: &'a [&'a [u8]],
}

pub struct Snapshot<T, A> {
    before: Vec<T>,
    after: Vec<T>,
    access: PhantomData<A>,
}

impl Snapshots<'_> {
    pub fn of<B: Buffer>(&self, buffer: usize) -> Snapshot<B::Item, B::Access> {
        let before = if B::Access::IS_INPUT { items(self.before[buffer]) } else { Vec::new() };
        let after = if B::Access::IS_OUTPUT { items(self.after[buffer]) } else { Vec::new() };
        Snapshot { before, after, access: PhantomData }
    }

    pub fn copy<B: Buffer>(&self, buffer: usize) -> Lendable<B::Item, B::Access> {
        Lendable(items(self.before[buffer]), PhantomData)
    }
}

fn items<T: Item>(bytes: &[u8]) -> Vec<T> {
    // SAFETY: each chunk has an item's size.
    let read = |item: &[u8]| unsafe {
        assert!(
            is_valid::<T>(item.as_ptr()),
            "a buffer has bits that are no value of `{}`",
            std::any::type_name::<T>()
        );
        item.as_ptr().cast::<T>().read_unaligned()
    };
    bytes.chunks_exact(size_of::<T>()).map(read).collect()
}

/// A buffer for a reference function: `&[T]` if it is an `In`, and otherwise `&mut [T]`.
pub struct Lendable<T, A>(Vec<T>, PhantomData<A>);

impl<T: Item, A: Access> Lendable<T, A> {
    pub fn written(self) -> Option<Vec<u8>> {
        A::IS_OUTPUT.then(|| bytes_of(&self.0).to_vec())
    }
}

macro_rules! lend {
    ($($access:ident as $slice:ty),*) => {$(
        impl<T> Lendable<T, access::$access> {
            pub fn lend(&mut self) -> $slice {
                &mut self.0
            }
        }
    )*};
}

lend!(Input as &[T], Output as &mut [T], InputOutput as &mut [T], Atomics as &mut [T]);

impl<T> Snapshot<T, access::Input> {
    pub fn view(&self) -> &[T] {
        &self.before
    }
}

impl<T> Snapshot<T, access::Output> {
    pub fn view(&self) -> &[T] {
        &self.after
    }
}

impl<T> Snapshot<T, access::InputOutput> {
    pub fn view(&self) -> Change<'_, T> {
        Change { before: &self.before, after: &self.after }
    }
}

impl<T> Snapshot<T, access::Atomics> {
    pub fn view(&self) -> Change<'_, T> {
        Change { before: &self.before, after: &self.after }
    }
}

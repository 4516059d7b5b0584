//! Works out a launch from a kernel's attributes and the values of its scalar parameters.

use std::fmt::Display;
use std::sync::Arc;

use warptally_core::{
    Arg, Buffer, CacheState, Dim3, Fill, Grouping, Launch, Layout, Placement, Scalar, TensorMap, Value,
};

use super::executor::Model;
use crate::access::Access;
use crate::element::{Field, Number};
use crate::hopper::tensor::Mapped;
use crate::instruction::Space;
use crate::{DeviceCopy, Element, Item, handle};

/// The most shared memory that a block has on any supported GPU.
const MAX_SHARED_BYTES: u64 = 227 << 10;

/// Larger clusters are not portable, and a launcher would have to ask for them.
const MAX_CLUSTER_BLOCKS: u32 = 8;

/// With room for so many, most launches grow no vector.
const USUAL_BUFFERS: usize = 6;

/// The length that stands for an optional buffer that is not there.
pub const ABSENT: u64 = u64::MAX;

/// A value, or why the arguments make no launch. Nothing here unwinds, as a launcher may be built to abort on a panic.
pub type Refusable<T = ()> = Result<T, String>;

/// Fills in a plan, and gives it back. An attribute's expression cannot name the plan, and so cannot end this early.
pub type Describe<'a> = Box<dyn Fn(&mut Plan) -> Refusable<&mut Plan> + 'a>;

pub struct Plan {
    pub(super) launch: Launch,
    /// For each buffer: the size of an item, and the alignment that its accesses need.
    pub(super) items: Vec<(usize, usize)>,
    /// The buffers that are only written.
    pub(super) outputs: Vec<usize>,
    /// By buffer, if it is for a case.
    pub(super) layouts: Vec<Option<Arc<Layout>>>,
    /// False for a launcher, which has no time for names and layouts.
    pub(super) is_detailed: bool,
    pub(super) grid: Option<Dim3>,
    pub(super) block: Option<Dim3>,
    static_shared: usize,
    cluster: u32,
}

impl Plan {
    pub(super) fn new(
        entry: &str,
        &Model { static_shared, cluster, .. }: &Model,
        grid: Option<Dim3>,
        block: Option<Dim3>,
    ) -> Self {
        let launch = Launch {
            kernel: entry.to_owned(),
            grid: Dim3::default(),
            block: Dim3::default(),
            dynamic_shared: 0,
            variables: Vec::new(),
            grouping: Default::default(),
            cache: CacheState::Cold,
            buffers: Vec::with_capacity(USUAL_BUFFERS),
            args: Vec::with_capacity(3 * USUAL_BUFFERS),
        };
        Self {
            launch,
            items: Vec::with_capacity(USUAL_BUFFERS),
            outputs: Vec::new(),
            layouts: Vec::new(),
            is_detailed: true,
            grid,
            block,
            static_shared,
            cluster,
        }
    }

    /// Settles the block's shape: the one that was asked for, or else the kernel's own.
    pub fn block(&mut self, own: Option<&dyn Fn() -> Refusable<Dim3>>) -> Refusable<Dim3> {
        self.launch.block = settle("block", self.block, own)?;
        Ok(self.launch.block)
    }

    /// For a kernel that is compiled for one shape of block.
    pub fn fixed_block(&mut self, own: Dim3) -> Refusable<Dim3> {
        if let Some(asked) = self.block.filter(|&asked| asked != own) {
            return Err(format!("the kernel is compiled for blocks of {own}, not {asked}"));
        }
        self.launch.block = own;
        Ok(own)
    }

    pub fn grid(&mut self, own: Option<&dyn Fn() -> Refusable<Dim3>>) -> Refusable<Dim3> {
        self.launch.grid = settle("grid", self.grid, own)?;
        Ok(self.launch.grid)
    }

    pub fn value<T: DeviceCopy>(&mut self, name: &str, value: &T) {
        let value = if let Some(number) = T::SCALAR {
            let mut bytes = [0; 8];
            value.write_bytes(&mut bytes);
            Value::Scalar { ty: scalar(number), bits: u64::from_le_bytes(bytes) }
        } else {
            let mut bytes = vec![0; size_of::<T>()];
            value.write_bytes(&mut bytes);
            Value::Bytes(bytes)
        };
        self.push([name, ""], value);
    }

    pub fn global<B: handle::Buffer>(&mut self, name: &str, len: u64) {
        const { assert!(matches!(B::Access::SPACE, Space::Global), "spell a shared parameter's type `Shared<_>`") };
        let (number, width) = (<B::Item as Item>::Element::NUMBER, <B::Item as Item>::Element::WIDTH);
        self.push_global(name, len, scalar(number), (size_of::<B::Item>(), width), B::Access::IS_INPUT);
        if self.is_detailed {
            let (layout, buffer) = (layout::<<B::Item as Item>::Element>(), self.layouts.len());
            let fill = &mut self.launch.buffers[buffer].fill;
            *fill = fill.clone().by_field(layout.as_ref());
            self.layouts.push(layout);
        }
    }

    /// In the launch it is a map, in place of an address and a length.
    pub fn tensor<T: Mapped<Handle: handle::Buffer>>(&mut self, name: &str, rows: u64, columns: u64) {
        self.global::<T::Handle>(name, rows.saturating_mul(columns));
        let buffer = self.launch.buffers.len() - 1;
        let map = TensorMap {
            element: self.launch.buffers[buffer].element,
            dims: vec![columns, rows],
            strides: vec![columns.saturating_mul(2)],
            box_dims: vec![64, T::ROWS],
            element_strides: vec![1, 1],
            swizzle: 128,
            l2_promotion: 128,
            fills_nan: false,
        };
        self.items[buffer].1 = 16;
        self.launch.args.truncate(self.launch.args.len() - 2);
        self.push([name, ""], Value::TensorMap { buffer, offset: 0, map: map.into() });
    }

    pub(super) fn omit(&mut self, buffer: usize) {
        self.launch.buffers[buffer].len = 0;
        let pointer = self.launch.args.iter().position(|arg| arg.value == Value::Pointer { buffer, offset: 0 });
        self.launch.args[pointer.expect("each buffer is an argument") + 1].value =
            Value::Scalar { ty: Scalar::U64, bits: ABSENT };
    }

    pub fn shared<B: handle::Buffer>(&mut self, name: &str, len: u64) -> Refusable {
        const { assert!(matches!(B::Access::SPACE, Space::Shared), "only shared memory may be called `Shared`") };
        self.push_shared(name, len, size_of::<B::Item>())
    }

    fn name(&self, parts: [&str; 2]) -> String {
        if self.is_detailed { parts.concat() } else { String::new() }
    }

    fn push(&mut self, name: [&str; 2], value: Value) {
        self.launch.args.push(Arg { name: self.name(name), value });
    }

    fn push_global(&mut self, name: &str, len: u64, element: Scalar, item: (usize, usize), upload: bool) {
        let index = self.launch.buffers.len();
        self.launch.buffers.push(Buffer {
            name: self.name([name, ""]),
            element,
            len: len.saturating_mul((item.0 / element.size()) as u64),
            fill: Fill::Random { seed: index as u64 },
            upload,
            placement: Placement::Device,
        });
        self.items.push(item);
        self.outputs.extend((!upload && self.is_detailed).then_some(index));
        self.push([name, ""], Value::Pointer { buffer: index, offset: 0 });
        self.push([name, ".len"], Value::Scalar { ty: Scalar::U64, bits: len });
    }

    fn push_shared(&mut self, name: &str, len: u64, item_size: usize) -> Refusable {
        let offset = u64::from(self.launch.dynamic_shared).next_multiple_of(16);
        let end = len.saturating_mul(item_size as u64).saturating_add(offset);
        if end > MAX_SHARED_BYTES - self.static_shared as u64 {
            return Err(format!(
                "`{name}` takes the block past {MAX_SHARED_BYTES} bytes of shared memory; make it shorter"
            ));
        }
        self.launch.dynamic_shared = end as u32;
        self.push([name, ".offset"], Value::Scalar { ty: Scalar::U64, bits: offset });
        self.push([name, ".len"], Value::Scalar { ty: Scalar::U64, bits: len });
        Ok(())
    }

    /// A buffer's length, from the value of its `#[len]`.
    pub fn len<N: TryInto<u64> + Display + Copy>(name: &str, len: N) -> Refusable<u64> {
        len.try_into().map_err(|_| format!("the length of `{name}` is {len}; it must be 0 or more"))
    }

    /// One dimension of a grid or block.
    pub fn extent<N: TryInto<u32> + Display + Copy>(extent: N) -> Refusable<u32> {
        extent.try_into().map_err(|_| format!("{extent} cannot be a dimension of a grid or a block"))
    }

    pub(super) fn validate(&self) -> Refusable {
        if self.cluster > MAX_CLUSTER_BLOCKS {
            return Err(format!("its cluster has {} blocks; give it at most {MAX_CLUSTER_BLOCKS}", self.cluster));
        }
        if self.cluster != 1 {
            Grouping::check_cluster(Dim3::new(self.cluster, 1, 1), self.launch.grid)
                .map_err(|error| error.to_string())?;
        }
        self.launch.validate().map_err(|error| error.to_string())
    }
}

pub const fn shape(x: u32, y: u32, z: u32) -> Dim3 {
    Dim3::new(x, y, z)
}

/// The entry point of a generic kernel, if a case or an instance has it compiled. Instances go by the names of their bodies' types.
pub fn entry_of(instance: &str, compiled: &[(&str, &'static str)]) -> Option<&'static str> {
    compiled.iter().find(|(name, _)| *name == instance).map(|(_, entry)| *entry)
}

fn settle(what: &str, asked: Option<Dim3>, own: Option<&dyn Fn() -> Refusable<Dim3>>) -> Refusable<Dim3> {
    match (asked, own) {
        (Some(asked), _) => Ok(asked),
        (None, Some(own)) => own(),
        (None, None) => {
            Err(format!("the kernel has no `{what}`; write `#[kernel({what} = …)]`, or call `.{what}(x, y, z)`"))
        }
    }
}

/// `None` where a buffer of plain numbers is filled and compared in the same way.
fn layout<T: Element>() -> Option<Arc<Layout>> {
    let mut fields = Vec::new();
    T::visit_fields("", 0, &mut |Field { name, offset, number, choices }| {
        fields.push(warptally_core::Member { name: name.into(), offset, ty: scalar(number), choices: choices.into() });
    });
    let is_special =
        |it: &warptally_core::Member| !it.choices.is_empty() || it.ty.is_float() && it.ty != scalar(T::NUMBER);
    fields.iter().any(is_special).then(|| Arc::new(Layout { size: size_of::<T>(), fields }))
}

fn scalar(number: Number) -> Scalar {
    match number {
        Number::Unsigned(1) => Scalar::U8,
        Number::Unsigned(2) => Scalar::U16,
        Number::Unsigned(4) => Scalar::U32,
        Number::Unsigned(_) => Scalar::U64,
        Number::Signed(1) => Scalar::I8,
        Number::Signed(2) => Scalar::I16,
        Number::Signed(4) => Scalar::I32,
        Number::Signed(_) => Scalar::I64,
        Number::Float(2) => Scalar::F16,
        Number::Float(4) => Scalar::F32,
        Number::Float(_) => Scalar::F64,
        Number::BrainFloat => Scalar::Bf16,
        Number::E4m3 => Scalar::E4m3,
        Number::E5m2 => Scalar::E5m2,
    }
}

//! Records what single warp instructions cost on this GPU, for the tests of the model's rules.
//!
//! `cargo run -p warptally-gpu --example record_requests < testdata/requests/h100.tsv`
//!
//! The first column of each row is a pattern: the index of each lane's element, or `-` for an inactive lane. The table
//! is printed again with all other columns measured afresh. Addresses wrap at 2 MiB in global memory, and after 2,048
//! elements in shared and 64 in local memory.

use std::error::Error;
use std::io;

use warptally_core::{Arg, Buffer, CacheState, Counter, Dim3, Fill, Launch, Placement, Scalar, Value};
use warptally_gpu::{Image, RUNNER, Session};

const GLOBAL_BYTES: u64 = 2 << 20;

/// An instruction, the name of its column, and the counter that it moves.
struct Probe(String, &'static str, Counter);

/// One kernel holds several probes, as long as each moves a different counter.
struct Kernel {
    width: u32,
    probes: Vec<Probe>,
}

fn kernels() -> Vec<Kernel> {
    let accesses = [
        (1, "u8", "%v0"),
        (2, "u16", "%v0"),
        (4, "u32", "%v0"),
        (8, "v2.u32", "{%v0, %v1}"),
        (16, "v4.u32", "{%v0, %v1, %v2, %v3}"),
    ];
    let accesses = accesses.map(|(width, ty, value)| Kernel {
        width,
        probes: vec![
            Probe(format!("ld.global.{ty} {value}, [%global]"), "load", Counter::LoadSectors),
            Probe(format!("st.global.{ty} [%global_too], {value}"), "store", Counter::StoreSectors),
            Probe(format!("st.shared.{ty} [%shared_too], {value}"), "shared_store", Counter::SharedStoreWavefronts),
            Probe(format!("ld.shared.{ty} {value}, [%shared]"), "shared_load", Counter::SharedLoadWavefronts),
            Probe(format!("st.local.{ty} [%own_too], {value}"), "local_store", Counter::LocalStoreSectors),
            Probe(format!("ld.local.{ty} {value}, [%own]"), "local_load", Counter::LocalLoadSectors),
        ],
    });
    let atomic = |text: &str, name| Probe(text.to_owned(), name, Counter::AtomicSectors);
    let reduction = |text: &str, name| Probe(text.to_owned(), name, Counter::ReductionSectors);
    let shared = |text: &str, name| Probe(text.to_owned(), name, Counter::SharedAtomicWavefronts);
    let atomics = [
        (
            4,
            vec![
                atomic("atom.global.add.u32 %v0, [%global], %lane", "atomic"),
                reduction("red.global.add.f32 [%global], %v1", "float_reduction"),
                shared("atom.shared.add.u32 %v1, [%shared], %lane", "shared_atomic"),
            ],
        ),
        (
            4,
            vec![
                atomic("atom.global.cas.b32 %v0, [%global], %lane, %v1", "swap"),
                reduction("red.global.add.u32 [%global], 1", "increment"),
                shared("red.shared.add.u32 [%shared], 1", "shared_increment"),
            ],
        ),
        (
            4,
            vec![
                shared("atom.shared.cas.b32 %v0, [%shared], %lane, %v1", "shared_swap"),
                Probe("cp.async.ca.shared.global [%row], [%global], 4".to_owned(), "copy", Counter::LoadSectors),
            ],
        ),
        (4, vec![shared("red.shared.add.f32 [%shared], 0f3F800000", "shared_float_reduction")]),
        (
            8,
            vec![
                atomic("atom.global.add.u64 %wide, [%global], %wide", "atomic"),
                shared("atom.shared.cas.b64 %wide, [%shared], %wide, %wide", "shared_swap"),
            ],
        ),
        (
            16,
            vec![Probe(
                "cp.async.cg.shared.global [%row], [%global], 16".to_owned(),
                "bypassing_copy",
                Counter::LoadSectors,
            )],
        ),
    ];
    accesses.into_iter().chain(atomics.map(|(width, probes)| Kernel { width, probes })).collect()
}

/// The `_too` addresses equal the others, but ptxas cannot know that, so it forwards no store to a load. Every result
/// feeds a store that never happens, which keeps every load whole.
fn entry(number: usize, Kernel { width, probes }: &Kernel) -> String {
    let probe = |Probe(instruction, ..): &Probe| {
        format!("@%active {instruction};\nlop3.b32 %sum, %sum, %v0, %v1, 0x96;\nlop3.b32 %sum, %sum, %v2, %v3, 0x96;\n")
    };
    let probes: String = probes.iter().map(probe).collect();
    format!(
        ".visible .entry probe{number}(.param .u64 buffer, .param .u32 zero, .param .align 4 .b8 pattern[128]) {{
        .local .align 16 .b8 array[1024];
        .reg .pred %active, %never;
        .reg .b32 %v<4>, %sum, %lane, %index, %wrapped, %zero, %tile, %shared, %shared_too, %row;
        .reg .b64 %entry, %global, %global_too, %own, %own_too, %wide;
        ld.param.u32 %zero, [zero];
        mov.u32 %lane, %tid.x;
        mov.u64 %entry, pattern;
        mad.wide.u32 %entry, %lane, 4, %entry;
        ld.param.u32 %index, [%entry];
        setp.ge.s32 %active, %index, 0;

        ld.param.u64 %global, [buffer];
        cvta.to.global.u64 %global, %global;
        rem.u32 %wrapped, %index, {elements};
        mad.wide.u32 %global, %wrapped, {width}, %global;
        mad.wide.u32 %global_too, %zero, 16, %global;
        mov.u32 %tile, tile;
        rem.u32 %wrapped, %index, 2048;
        mad.lo.u32 %shared, %wrapped, {width}, %tile;
        add.u32 %shared_too, %shared, %zero;
        mad.lo.u32 %row, %lane, {width}, %tile;
        mov.u64 %own, array;
        rem.u32 %wrapped, %index, 64;
        mad.wide.u32 %own, %wrapped, {width}, %own;
        mad.wide.u32 %own_too, %zero, 16, %own;

        mov.u32 %sum, 0; mov.u32 %v0, %lane; mov.u32 %v1, %index; mov.u32 %v2, %row; mov.u32 %v3, %shared;
        cvt.u64.u32 %wide, %lane;
        {probes}
        cp.async.wait_all;
        setp.ne.u32 %never, %zero, 0;
        @%never st.global.u32 [%global], %sum;
        @%never st.global.u64 [%global_too+8], %wide;
        ret;
        }}\n",
        elements = GLOBAL_BYTES / u64::from(*width)
    )
}

fn launch(kernel: usize, pattern: &str) -> Result<Launch, Box<dyn Error>> {
    let indices = pattern.split(',').map(|index| if index == "-" { Ok(-1) } else { index.parse::<i32>() });
    let indices: [i32; 32] =
        indices.collect::<Result<Vec<_>, _>>()?.try_into().map_err(|_| format!("not 32 lanes: {pattern}"))?;
    let values = [
        Value::Pointer { buffer: 0, offset: 0 },
        Value::Scalar { ty: Scalar::U32, bits: 0 },
        Value::Bytes(indices.map(i32::to_le_bytes).concat()),
    ];
    let (element, placement) = (Scalar::U8, Placement::Device);
    Ok(Launch {
        kernel: format!("probe{kernel}"),
        grid: Dim3::new(1, 1, 1),
        block: Dim3::new(32, 1, 1),
        dynamic_shared: 0,
        variables: Vec::new(),
        grouping: Default::default(),
        cache: CacheState::Cold,
        buffers: vec![Buffer {
            name: String::new(),
            element,
            len: GLOBAL_BYTES,
            fill: Fill::Zeros,
            upload: false,
            placement,
        }],
        args: values.map(|value| Arg { name: String::new(), value }).into(),
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let table = io::read_to_string(io::stdin())?;
    let rows = table.lines().filter(|row| !row.starts_with('#')).filter_map(|row| row.split('\t').next());
    let patterns: Vec<_> = rows.filter(|&pattern| pattern != "pattern").collect();

    let kernels = kernels();
    let header = ".version 7.0\n.target sm_80\n.address_size 64\n.shared .align 128 .b8 tile[32768];\n".to_owned();
    let ptx = kernels.iter().enumerate().fold(header, |ptx, (number, kernel)| ptx + &entry(number, kernel));
    let mut metrics: Vec<_> = kernels.iter().flat_map(|kernel| &kernel.probes).map(|probe| probe.2).collect();
    metrics.sort_unstable();
    metrics.dedup();

    let mut session = Session::open(&RUNNER.find(&|step| eprintln!("{step}"))?)?;
    println!("# Sectors, or wavefronts in shared memory: {}, driver {}", session.gpu().name, session.gpu().driver);
    let columns =
        kernels.iter().flat_map(|kernel| kernel.probes.iter().map(|probe| format!("\t{}.{}", probe.1, kernel.width)));
    println!("pattern{}", columns.collect::<String>());
    for patterns in patterns.chunks(32) {
        let launches = patterns.iter().flat_map(|pattern| (0..kernels.len()).map(|kernel| launch(kernel, pattern)));
        let counts = session.count_each(Image::Ptx(&ptx), &launches.collect::<Result<Vec<_>, _>>()?, &metrics)?;
        for (pattern, counts) in patterns.iter().zip(counts.chunks(kernels.len())) {
            print!("{pattern}");
            for (kernel, counts) in kernels.iter().zip(counts) {
                for Probe(_, _, metric) in &kernel.probes {
                    print!("\t{}", counts.get(metric).ok_or(format!("this GPU has no {metric}"))?);
                }
            }
            println!();
        }
    }
    Ok(())
}

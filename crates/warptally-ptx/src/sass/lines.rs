//! Mends the line table, which often gives a `wgmma` the line of whatever made its descriptor.

use crate::program::{At, Op, Program};

fn products(program: &Program) -> Vec<At> {
    let is_product = |op: Op| matches!(op, Op::Product(product) if product.warpgroup.is_some());
    (0..).zip(&program.code).filter_map(|(at, inst)| is_product(inst.op).then_some(at)).collect()
}

/// ptxas keeps products in their order, so they pair up unless it has unrolled a loop. Then it takes one line for all.
pub fn take_product_lines(machine: &mut Program, ptx: &Program) {
    let (ours, theirs) = (products(machine), products(ptx));
    if ours.len() != theirs.len() && theirs.iter().any(|&at| ptx.site(at) != ptx.site(theirs[0])) {
        return;
    }
    for (at, &twin) in ours.into_iter().zip(theirs.iter().cycle()) {
        let mut lines = Vec::new();
        for site in [ptx.site(twin)].into_iter().chain(ptx.callers(twin)) {
            let file = machine.files.iter().position(|file| *file == site.file).unwrap_or_else(|| {
                machine.files.push(site.file);
                machine.files.len() - 1
            });
            lines.push((file as u32, site.line));
        }
        machine.code[at as usize].origin = machine.origin(&lines).unwrap_or_default();
    }
}

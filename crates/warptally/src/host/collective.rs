//! Shuffles, votes, matrices and warp barriers, carried out for the lanes that have reached one together.

use warptally_core::{SyncKind, WarpTrace, lanes};

use super::lane::Lane;
use super::matrix;

#[derive(Clone, Copy, Default)]
pub enum Collective {
    #[default]
    Sync,
    Ballot,
    Shuffle {
        source: u8,
    },
    /// These two work on the lanes' [`Operands`](super::matrix::Operands).
    Matrices {
        is_transposed: bool,
    },
    Product {
        is_bf16: bool,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub kind: Collective,
    pub mask: u32,
    pub value: u64,
}

/// Answers the lanes of `group`. `elsewhere` has the warp's other lanes that have not ended.
///
/// An error names a lane, and says what is wrong.
pub fn answer(warp: &[Lane], group: u32, elsewhere: u32, trace: &mut WarpTrace) -> Result<(), (usize, String)> {
    let request = |lane: usize| warp[lane].request.get();
    let mut unanswered = group;
    while let Some(leader) = lanes(unanswered).next() {
        let Request { kind, mask, .. } = request(leader);
        if mask >> leader & 1 == 0 {
            return Err((leader, format!("lane {leader} is not in its own mask {mask:#010x}")));
        }
        if let Some(absent) = lanes(mask & elsewhere).next() {
            return Err((absent, format!("the mask {mask:#010x} names lane {absent}, which takes another path")));
        }
        let members = mask & group;
        let votes = match kind {
            Collective::Ballot => lanes(members).fold(0, |votes, lane| votes | request(lane).value << lane),
            _ => 0,
        };
        for lane in lanes(members) {
            let own = request(lane);
            if own.mask != mask {
                return Err((lane, format!("its mask is {:#010x}, but lane {leader} gives {mask:#010x}", own.mask)));
            }
            warp[lane].reply.set(match own.kind {
                Collective::Shuffle { source } if members >> source & 1 == 1 => request(source.into()).value,
                Collective::Shuffle { source } if mask >> source & 1 == 1 => {
                    return Err((lane, format!("it shuffles from lane {source}, which has ended or does not exist")));
                }
                // A lane outside the mask gives the GPU an undefined value, which kernels often fetch and then ignore.
                _ => votes,
            });
        }
        match kind {
            Collective::Sync => trace.sync(SyncKind::Warp(members)),
            Collective::Matrices { .. } | Collective::Product { .. } if members != u32::MAX => {
                let absent = members.trailing_ones();
                return Err((
                    leader,
                    format!("a matrix needs the whole warp, but lane {absent} has ended or does not exist"),
                ));
            }
            Collective::Matrices { is_transposed } => matrix::distribute(warp, is_transposed),
            Collective::Product { is_bf16 } => matrix::multiply(warp, is_bf16),
            Collective::Ballot | Collective::Shuffle { .. } => {}
        }
        unanswered &= !members;
    }
    Ok(())
}

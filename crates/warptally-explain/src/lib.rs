//! Why a kernel's counters are what they are: findings, and the pictures that show them.
//!
//! `findings` turns evidence into reasons, `content` lays them out as paragraphs and tables, and `terminal` and `html`
//! draw those. This crate compares nothing, touches neither a file nor a GPU, and never looks at the name of a kernel or a case.

mod content;
mod evidence;
mod findings;
mod html;
mod speed;
mod terminal;

pub use content::{Cost, Explanation, Hazard, Share, Sweep, WholeProgram};
pub use evidence::Evidence;
pub use findings::findings;
pub use html::page;
pub use speed::Throughputs;
pub use terminal::{program_text, text};
use warptally_core::{Finding, Verdict, id, units};

//! Runs PTX through the public interface.

mod asynchronous;
mod classes;
mod constants;
mod control;
mod faults;
mod hints;
mod inputs;
mod instructions;
mod leaps;
mod loops;
mod machine_code;
mod machine_code_listing;
mod machine_code_snippets;
mod memory;
mod merges;
mod modules;
mod oracle;
mod properties;
mod recorded;
mod sinking;
mod support;
mod variables;

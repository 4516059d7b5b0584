//! Which inputs of a launch steer its kernel.

use warptally_core::Cause;

use crate::support::{kernel, launch};

/// Whether the buffer steers a body that has the thread's own word in `%r0`, in blocks of so many threads.
fn steers(body: &str, threads: u32) -> bool {
    let kernel = kernel(".shared .u32 words[64];", &format!("ld.global.u32 %r0, [%own]; {body}"));
    kernel.inputs(&launch(1, threads)).unwrap().steering[0]
}

fn gather(index: &str) -> String {
    format!("and.b32 %r4, {index}, 7; mad.wide.u32 %d0, %r4, 4, %out; ld.global.u32 %r5, [%d0];")
}

#[test]
fn code_that_the_launch_keeps_from_running_does_not_count() {
    let (test, own) = ("mov.u32 %r2, %ntid.x; setp.eq.u32 %p0, %r2, 32;", gather("%r0"));
    let ways = [
        format!("{test} @%p0 bra END; {own} END:"),
        format!("{test} selp.u32 %r3, 0, %r0, %p0; {}", gather("%r3")),
        format!("{test} {}", own.replace("ld.global", "@!%p0 ld.global")),
    ];
    for body in ways {
        assert_eq!([steers(&body, 32), steers(&body, 64)], [false, true], "{body}");
    }
    // A counter is 0 only on its first trip.
    let counting = format!("mov.u32 %r2, 0; L: setp.eq.u32 %p0, %r2, 0; @%p0 bra N; {own} N: add.u32 %r2, %r2, 1;");
    assert!(steers(&format!("{counting} setp.lt.u32 %p1, %r2, 2; @%p1 bra L;"), 32));
}

#[test]
fn a_branch_steers_only_if_an_access_depends_on_it() {
    let branch =
        |inside: &str| format!("setp.eq.u32 %p0, %r0, 5; @%p0 bra END; {inside} END: st.global.u32 [%own], %r3;");
    assert!(!steers(&branch("mul.lo.u32 %r3, %r0, %r0;"), 32));
    assert!(steers(&branch("st.global.u32 [%own+128], 1;"), 32));
}

#[test]
fn floats_in_shared_memory_steer_only_if_they_are_read_back_for_it() {
    let body = |word: u32| {
        format!(
            "add.f32 %r1, %r0, %r0; st.shared.u32 [words], %r1; st.shared.u32 [words+4], 0; \
             ld.shared.u32 %r3, [words+{word}]; {}",
            gather("%r3")
        )
    };
    assert_eq!([steers(&body(4), 1), steers(&body(0), 1)], [false, true]);
}

#[test]
fn the_look_before_a_polling_loop_belongs_to_it() {
    let look = "ld.volatile.global.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 1;";
    let kernel = kernel("", &format!("{look} @!%p0 bra END; L: {look} @%p0 bra L; END:"));
    let polling = kernel.suspicions().iter().find(|it| it.cause == Cause::PollingLoop).unwrap();
    assert_eq!(polling.accesses.len(), 2);
}

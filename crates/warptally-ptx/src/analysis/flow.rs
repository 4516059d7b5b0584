//! Where lanes that part at a branch meet again.
//!
//! Each function is cut into nested loops. Within one loop's body, with its inner loops shrunk to points, the lanes
//! of a branch meet wherever their paths join, up to its post-dominator among the paths that stay: one that exits,
//! traps or breaks out is left out. Lanes that leave a loop wait for one another after it. That is where ptxas puts
//! its convergence barriers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use warptally_core::Cause;

use super::polling::Polled;
use crate::program::{At, Op, Program};
use crate::ptxas::MAX_BODY;

/// Loops within loops that are told apart.
const MAX_DEPTH: usize = 24;
/// For one branch within one loop. A warp has this many convergence barriers.
const MAX_RECONVERGENCE_POINTS: usize = 16;
/// Blocks that all searches for reconvergence points may visit. Past it, lanes meet only at the end of their loop or call.
const SEARCH_BUDGET: usize = 1 << 22;

#[derive(Debug)]
pub struct Flow {
    /// For each conditional branch, its reconvergence points from the last to the first.
    pub joins: Vec<Vec<At>>,
    pub is_join: Vec<bool>,
    /// The heads of loops that may be waiting for another thread.
    pub is_wait_loop: Vec<bool>,
    /// The instructions of each loop that is short enough to unroll, its head first.
    pub short_loops: Vec<Vec<At>>,
    /// The instructions of each loop whose count depends on what other threads have done, its head first.
    pub polling_loops: Vec<Vec<At>>,
    /// The accesses whose lanes or addresses depend on the order of threads, though they wait for none.
    pub order_dependent: BTreeSet<At>,
    /// The heads of the loops at which the GPU may gather lanes otherwise.
    pub irregular_loops: Vec<(At, Cause)>,
    /// See [`super::detours`].
    pub detours: Vec<Range<At>>,
    /// See [`super::liveness`]. Empty for PTX.
    pub live_until: Vec<At>,
}

/// Basic blocks in reverse post-order.
struct Graph {
    /// The first and the last instruction.
    spans: Vec<(At, At)>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

struct Builder<'p> {
    program: &'p Program,
    flow: Flow,
    polled: Polled<'p>,
    budget: usize,
}

impl Flow {
    pub fn new(program: &Program) -> Self {
        let (count, polled) = (program.code.len(), Polled::new(program));
        let flow = Flow {
            joins: vec![Vec::new(); count],
            is_join: vec![false; count],
            is_wait_loop: vec![false; count],
            short_loops: Vec::new(),
            polling_loops: Vec::new(),
            order_dependent: (0..count as At).filter(|&at| polled.addresses(at)).collect(),
            irregular_loops: Vec::new(),
            detours: super::detours::detours(program),
            live_until: Vec::new(),
        };
        let mut builder = Builder { program, flow, polled, budget: SEARCH_BUDGET };
        let is_leader = leaders(program);
        for &entry in &program.entries {
            let graph = Graph::new(program, &is_leader, entry);
            builder.region(&graph, &(0..graph.spans.len()).collect::<Vec<_>>(), &[], 0);
        }
        // Machine code has its own convergence barriers. The joins still tell the analyses what a branch decides.
        if program.assembled.is_some() {
            builder.flow.is_join.fill(false);
            builder.flow.live_until = super::liveness::live_until(program);
        }
        builder.flow
    }
}

/// Marks the first instruction of each basic block.
pub fn leaders(program: &Program) -> Vec<bool> {
    let mut is_leader = vec![false; program.code.len() + 1];
    for (at, inst) in program.code.iter().enumerate() {
        if let Op::Branch(target) = inst.op {
            is_leader[target as usize] = true;
            is_leader[at + 1] = true;
        }
        is_leader[at + 1] |= inst.leaves() && inst.guard.is_none();
    }
    is_leader
}

impl Graph {
    fn new(program: &Program, is_leader: &[bool], entry: At) -> Self {
        let last_of = |first: At| (first..).find(|&at| is_leader[at as usize + 1]).unwrap_or(first);
        let only_leaves = |at: At| program.code[at as usize].leaves() && program.code[at as usize].guard.is_none();
        let next = |last: At| program.successors(last).filter(move |&at| !only_leaves(at));
        let mut numbers = BTreeMap::from([(entry, 0)]);
        let mut spans = Vec::new();
        let mut stack = vec![(entry, last_of(entry))];
        while let Some(&(first, last)) = stack.last() {
            // The branch's target first, so that the order is the text's where it can be.
            match next(last).filter(|at| !numbers.contains_key(at)).last() {
                Some(at) => {
                    numbers.insert(at, 0);
                    stack.push((at, last_of(at)));
                }
                None => {
                    spans.push((first, last));
                    stack.pop();
                }
            }
        }
        spans.reverse();
        numbers.extend(spans.iter().enumerate().map(|(number, &(first, _))| (first, number)));
        let successors: Vec<Vec<_>> =
            spans.iter().map(|&(_, last)| next(last).map(|at| numbers[&at]).collect()).collect();
        let mut predecessors = vec![Vec::new(); spans.len()];
        for (block, successors) in successors.iter().enumerate() {
            successors.iter().for_each(|&successor| predecessors[successor].push(block));
        }
        Self { spans, successors, predecessors }
    }

    /// The strongly connected parts of `blocks`, by Kosaraju's method, with edges into `head` left out. They come in
    /// topological order, each sorted.
    fn components(&self, blocks: &[usize], head: Option<usize>) -> Vec<Vec<usize>> {
        let mut taken = vec![false; blocks.len()];
        let mut components = Vec::new();
        for &root in blocks {
            let (mut component, mut pending) = (Vec::new(), vec![root]);
            while let Some(block) = pending.pop() {
                if blocks.binary_search(&block).is_ok_and(|index| !std::mem::replace(&mut taken[index], true)) {
                    component.push(block);
                    pending.extend(self.predecessors[block].iter().filter(|_| Some(block) != head));
                }
            }
            component.sort_unstable();
            components.extend((!component.is_empty()).then_some(component));
        }
        components
    }
}

impl Builder<'_> {
    /// Handles a whole function, at depth 0, or one loop, whose head is its first block.
    fn region(&mut self, graph: &Graph, blocks: &[usize], outer: &[At], depth: usize) {
        let head = (depth > 0).then_some(blocks[0]);
        let components = graph.components(blocks, head);
        // The next iteration counts as one more component, after all others.
        let mut component_of: BTreeMap<_, _> =
            components.iter().enumerate().flat_map(|(index, it)| it.iter().map(move |&block| (block, index))).collect();
        component_of.extend(head.map(|head| (head, components.len())));
        let targets = |block: usize| graph.successors[block].iter().filter_map(|next| component_of.get(next).copied());
        let edges: Vec<Vec<_>> = (components.iter().enumerate())
            .map(|(index, it)| it.iter().flat_map(|&block| targets(block)).filter(|&next| next != index).collect())
            .collect();
        let start_of = |index: usize| graph.spans[components.get(index).map_or(blocks[0], |it| it[0])].0;

        // The instructions on the longest way from each component to the region's end.
        let mut remaining = vec![0; components.len() + 1];
        for (index, component) in components.iter().enumerate().rev() {
            let own: u32 = component.iter().map(|&block| self.size(graph.spans[block])).sum();
            remaining[index] = own + edges[index].iter().map(|&next| remaining[next]).max().unwrap_or(0);
        }

        let is_loop =
            |index: usize| components[index].len() > 1 || targets(components[index][0]).any(|next| next == index);
        // Backwards, as a loop can take a reconvergence point away from the branches before it.
        let (mut abandoned, mut points_of) = (BTreeSet::new(), vec![BTreeSet::new(); components.len()]);
        for (index, component) in components.iter().enumerate().rev() {
            let is_loop = is_loop(index);
            let mut points = self.reconvergence_points(&edges, index);
            points.retain(|point| !abandoned.contains(point));
            if is_loop && points.is_empty() {
                // Of several ways out that never meet, ptxas gathers lanes at the longest alone.
                let longest = edges[index].iter().copied().max_by_key(|&next| remaining[next]);
                points.extend(longest);
                let others = edges[index].iter().filter(|&&next| Some(next) != longest && remaining[next] > 0);
                if others.clone().next().is_some() {
                    self.flow.irregular_loops.push((start_of(index), Cause::LoopExits));
                }
                abandoned.extend(others.copied());
            } else if is_loop {
                // Otherwise at the loop's own end: where its last latch, or else its head, leaves it.
                let latches = graph.predecessors[component[0]].iter().filter(|it| component.binary_search(it).is_ok());
                let mut ends = latches.rev().chain(&component[..1]).flat_map(|&block| targets(block));
                points.extend(ends.find(|&next| next != index));
            } else if let [first, second] = edges[index][..]
                && first == second
            {
                // Lanes that enter one loop by two ways meet where it ends.
                points.extend(points_of.get(first).into_iter().flatten());
            }
            points_of[index] = points.clone();
            let mut joins = outer.to_vec();
            joins.extend(
                points.into_iter().rev().map(start_of).filter(|at| !outer.contains(at)).take(MAX_RECONVERGENCE_POINTS),
            );
            if is_loop {
                if depth < MAX_DEPTH {
                    self.region(graph, component, &joins, depth + 1);
                }
                self.note_loop(graph, component);
                if depth < MAX_DEPTH {
                    continue;
                }
            }
            for &block in component {
                let last = graph.spans[block].1 as usize;
                if matches!(self.program.code[last].op, Op::Branch(_)) && self.program.code[last].guard.is_some() {
                    joins.iter().for_each(|&at| self.flow.is_join[at as usize] = true);
                    self.flow.joins[last] = joins.clone();
                }
            }
        }
    }

    /// The nodes of an acyclic graph at which paths that parted at `from` come together.
    fn reconvergence_points(&mut self, edges: &[Vec<usize>], from: usize) -> BTreeSet<usize> {
        // Each node ahead is marked with the latest node that all lanes on their way to it have passed.
        let mut ahead: BTreeMap<_, _> = edges[from].iter().map(|&next| (next, next)).collect();
        let mut points = BTreeSet::new();
        while let (Some((node, mark)), 1..) = (ahead.pop_first(), self.budget) {
            self.budget = self.budget.saturating_sub(1 + ahead.len());
            if ahead.values().all(|&other| other == mark) {
                break;
            }
            for &next in edges.get(node).into_iter().flatten() {
                let known = ahead.entry(next).or_insert(mark);
                if *known != mark {
                    *known = next;
                    points.insert(next);
                }
            }
        }
        points
    }

    /// Inner loops come first.
    fn note_loop(&mut self, graph: &Graph, blocks: &[usize]) {
        let spans = blocks.iter().map(|&block| graph.spans[block]);
        let body: Vec<At> = spans.flat_map(|(first, last)| first..=last).collect();
        let inst = |at: At| &self.program.code[at as usize];
        let polls = |&at: &At| matches!(inst(at).op, Op::Call(_)) || inst(at).access().is_some_and(|it| it.polls());
        let is_inside = |block: &usize| blocks.binary_search(block).is_ok();
        if body.iter().any(polls) && body.iter().any(|&at| self.polled.decides(at)) {
            self.flow.is_wait_loop[body[0] as usize] = true;
            let leaves = |block: &&usize| !graph.successors[**block].iter().all(is_inside);
            let ends_thread =
                |&at: &At| inst(at).op == Op::Exit || self.program.successors(at).any(|it| inst(it).op == Op::Exit);
            let exits = blocks.iter().filter(leaves).map(|&block| graph.spans[block].1);
            let exits = Vec::from_iter(exits.chain(body.iter().copied().filter(ends_thread)));
            let inside = BTreeSet::from_iter(body.iter().copied());
            if self.polled.holds_loop(&inside, &exits, &self.flow.joins) && !self.polled.takes_tickets(&inside) {
                self.flow.polling_loops.push(body.clone());
            } else {
                // A loop around a polling loop has no doubt of its own.
                let waiting = BTreeSet::from_iter(self.flow.polling_loops.iter().flatten().copied());
                if inside.difference(&waiting).any(|&at| self.polled.decides(at)) {
                    self.flow.order_dependent.extend(inside.into_iter().filter(|&at| inst(at).access().is_some()));
                }
            }
        } else if !blocks[1..].iter().flat_map(|&block| &graph.predecessors[block]).all(is_inside) {
            self.flow.irregular_loops.push((body[0], Cause::LoopEntries));
        }
        self.flow.short_loops.extend((body.len() <= MAX_BODY).then_some(body));
    }

    fn size(&self, (first, last): (At, At)) -> u32 {
        let code = self.program.code[first as usize..=last as usize].iter();
        code.filter(|inst| !inst.leaves() && !matches!(inst.op, Op::Branch(_))).map(|inst| inst.work).sum()
    }
}

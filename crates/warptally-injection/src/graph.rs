//! The kernels of a CUDA graph. Types and numbers are those of cuda.h.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ptr;

use crate::driver::{Handle, call};
use crate::launch::{self, CLUSTER_DIMENSION, COOPERATIVE, Head};
use crate::protocol::Launch;
use crate::watcher::Watcher;

const KERNEL: u32 = 0;
const CHILD_GRAPH: u32 = 4;
const CONDITIONAL: u32 = 13;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Default)]
struct KernelNode {
    head: Head,
    arguments: usize,
    extra: usize,
    kernel: Handle,
    context: Handle,
}

#[repr(C, align(8))]
struct AttributeValue([u32; 16]);

/// In an order in which they can run.
pub fn kernels(watcher: &mut Watcher, graph: Handle) -> Vec<Launch> {
    let mut launches = Vec::new();
    add(watcher, graph, &mut launches);
    launches
}

fn add(watcher: &mut Watcher, graph: Handle, launches: &mut Vec<Launch>) {
    for node in in_order(graph) {
        let (mut kind, mut child, mut kernel) = (u32::MAX, 0, KernelNode::default());
        // SAFETY: every pointer is to a local of the right type, and the node's arguments stay while the node does.
        unsafe {
            _ = call!(cuGraphNodeGetType(node => Handle, &mut kind => *mut u32));
            if kind == KERNEL && call!(cuGraphKernelNodeGetParams_v2(node => Handle, &mut kernel => *mut KernelNode)) {
                let mut shape = kernel.head.shape();
                for id in [COOPERATIVE, CLUSTER_DIMENSION] {
                    let mut value = AttributeValue([0; 16]);
                    _ = call!(cuGraphKernelNodeGetAttribute(node => Handle, id => u32, &mut value => *mut AttributeValue));
                    launch::apply(&mut shape, id, &value.0);
                }
                let function = if kernel.head.function == 0 { kernel.kernel } else { kernel.head.function };
                let (launch, in_graph) =
                    (Launch::new(watcher, function, shape, kernel.arguments, kernel.extra), launches.len());
                launches.extend(launch.map(|launch| Launch { in_graph: Some(in_graph as u32), ..launch }));
            } else if kind == CHILD_GRAPH
                && call!(cuGraphChildGraphNodeGetGraph(node => Handle, &mut child => *mut Handle))
            {
                add(watcher, child, launches);
            } else if kind == CONDITIONAL {
                watcher.note("a CUDA graph has a conditional node, whose kernels were timed but not captured");
            }
        }
    }
}

/// Each node after those that it depends on, and otherwise in the order in which they were added.
fn in_order(graph: Handle) -> Vec<Handle> {
    let (mut node_count, mut edge_count) = (0, 0);
    // SAFETY: with null lists the driver gives their lengths, and then it is given lists that long.
    let (nodes, from, to) = unsafe {
        let nodes_in =
            |nodes, count| call!(cuGraphGetNodes(graph => Handle, nodes => *mut Handle, count => *mut usize));
        let edges_in = |from, to, data, count| call!(cuGraphGetEdges_v2(graph => Handle, from => *mut Handle, to => *mut Handle, data => *mut u64, count => *mut usize));
        nodes_in(ptr::null_mut(), &raw mut node_count);
        edges_in(ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), &raw mut edge_count);
        let (mut nodes, mut from, mut to) = (vec![0; node_count], vec![0; edge_count], vec![0; edge_count]);
        nodes_in(nodes.as_mut_ptr(), &raw mut node_count);
        edges_in(from.as_mut_ptr(), to.as_mut_ptr(), vec![0; edge_count].as_mut_ptr(), &raw mut edge_count);
        (nodes, from, to)
    };
    let indices = HashMap::<_, _>::from_iter(nodes.iter().copied().zip(0..));
    let (mut waits, mut next) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (&from, &to) in from.iter().zip(&to).filter_map(|(from, to)| indices.get(from).zip(indices.get(to))) {
        waits[to] += 1;
        next[from].push(to);
    }
    let mut ready = BinaryHeap::from_iter((0..nodes.len()).filter(|&node| waits[node] == 0).map(Reverse));
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(nodes[node]);
        for &later in &next[node] {
            waits[later] -= 1;
            ready.extend((waits[later] == 0).then_some(Reverse(later)));
        }
    }
    order
}

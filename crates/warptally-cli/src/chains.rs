//! Works on several chains of cases at once. A case that no other follows is a chain of one.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use warptally_cases::Entry;

/// Calls `work` with each chain's cases, on so many threads. It gives a result for each case, and they come back in the
/// order of `entries`.
pub fn side_by_side<T: Send>(entries: &[Entry], threads: usize, work: impl Fn(&[&Entry]) -> Vec<T> + Sync) -> Vec<T> {
    let before =
        BTreeMap::from_iter(entries.iter().filter_map(|entry| Some((entry.name(), entry.after()?.to_owned()))));
    let (mut chains, mut chain_of) = (Vec::<Vec<usize>>::new(), BTreeMap::new());
    for (index, entry) in entries.iter().enumerate() {
        let earlier = std::iter::successors(Some(entry.name()), |name| before.get(name).cloned());
        let (first, new) = (earlier.take(entries.len() + 1).last(), chains.len());
        let chain = *chain_of.entry(first).or_insert(new);
        chains.resize(new.max(chain + 1), Vec::new());
        chains[chain].push(index);
    }
    // The longest go first, so that none is left to run alone at the end.
    chains.sort_by_key(|chain| std::cmp::Reverse(chain.len()));

    let (threads, chains) = (threads.min(chains.len()), Mutex::new(chains.into_iter()));
    let done = Mutex::new(BTreeMap::new());
    let take_turns = || {
        while let Some(chain) = { chains.lock().expect("no thread panics with it").next() } {
            let results = work(&Vec::from_iter(chain.iter().map(|&index| &entries[index])));
            done.lock().expect("no thread panics with it").extend(chain.into_iter().zip(results));
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| _ = scope.spawn(take_turns));
        take_turns();
    });
    done.into_inner().expect("no thread panics with it").into_values().collect()
}

//! A set of a buffer's bytes, one bit each, that costs memory only where it has members.

const PAGE_WORDS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct ByteSet {
    pages: Vec<Option<Box<[u64; PAGE_WORDS]>>>,
}

impl ByteSet {
    /// The bits of the 64 bytes from byte `64 * index` on.
    #[inline]
    pub fn word(&self, index: u64) -> u64 {
        let page = self.pages.get(index as usize / PAGE_WORDS).and_then(Option::as_ref);
        page.map_or(0, |page| page[index as usize % PAGE_WORDS])
    }

    /// Adds `bits` to [`ByteSet::word`]`(index)` and returns those that were new.
    #[inline]
    pub fn insert(&mut self, index: u64, bits: u64) -> u64 {
        let page = index as usize / PAGE_WORDS;
        if page >= self.pages.len() {
            self.pages.resize(page + 1, None);
        }
        let word = &mut self.pages[page].get_or_insert_with(|| Box::new([0; PAGE_WORDS]))[index as usize % PAGE_WORDS];
        let new = bits & !*word;
        *word |= bits;
        new
    }

    /// Whether nothing was ever inserted.
    #[inline]
    pub fn is_untouched(&self) -> bool {
        self.pages.is_empty()
    }

    /// The words that are not empty, with their indices, in rising order.
    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        let pages = self.pages.iter().enumerate().filter_map(|(number, page)| Some((number, page.as_ref()?)));
        pages
            .flat_map(|(number, page)| ((number * PAGE_WORDS) as u64..).zip(page.iter().copied()))
            .filter(|&(_, bits)| bits != 0)
    }

    /// How many bytes are in the set.
    pub fn count(&self) -> u64 {
        self.words().map(|(_, bits)| u64::from(bits.count_ones())).sum()
    }
}

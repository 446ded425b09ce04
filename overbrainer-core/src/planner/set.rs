//! Sets of a catalog's sizes as bits, so that a job is checked against 64 sizes at a time.

/// Some of a catalog's sizes, by their places in it.
#[derive(Clone)]
pub(super) struct Set(Vec<u64>);

impl Set {
    pub fn empty(len: usize) -> Self {
        Self(vec![0; len.div_ceil(64)])
    }

    /// Those of `len` sizes for which `has` holds.
    pub fn of(len: usize, has: impl Fn(usize) -> bool) -> Self {
        let mut set = Self::empty(len);
        (0..len).filter(|place| has(*place)).for_each(|place| set.insert(place));
        set
    }

    pub fn insert(&mut self, place: usize) {
        self.0[place / 64] |= 1 << (place % 64);
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(ours, theirs)| ours & theirs != 0)
    }

    pub fn keep(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours &= theirs);
    }

    pub fn first(&self) -> Option<usize> {
        self.places().next()
    }

    /// Lowest first.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().filter(|(_, word)| **word != 0).flat_map(|(index, &word)| {
            let rest = |word: &u64| Some(word & (word - 1)).filter(|rest| *rest != 0);
            std::iter::successors(Some(word), rest)
                .map(move |word| index * 64 + word.trailing_zeros() as usize)
        })
    }
}

/// One dimension of the sizes, such as their memory.
pub(super) struct Axis {
    /// The amounts that sizes state, lowest first.
    steps: Vec<u64>,
    /// For each step, the sizes that have that much or state nothing; then the latter alone.
    sets: Vec<Set>,
}

impl Axis {
    pub fn new(amounts: impl Iterator<Item = Option<u64>>) -> Self {
        let amounts = Vec::from_iter(amounts);
        let mut stated = Vec::from_iter(
            amounts.iter().enumerate().filter_map(|(place, amount)| Some(((*amount)?, place))),
        );
        stated.sort_unstable();
        let mut set = Set::of(amounts.len(), |place| amounts[place].is_none());
        let (mut steps, mut sets) = (Vec::new(), vec![set.clone()]);
        for equals in stated.chunk_by(|a, b| a.0 == b.0).rev() {
            equals.iter().for_each(|(_, place)| set.insert(*place));
            steps.push(equals[0].0);
            sets.push(set.clone());
        }
        steps.reverse();
        sets.reverse();
        Self { steps, sets }
    }

    fn step(&self, wanted: u64) -> usize {
        self.steps.partition_point(|step| *step < wanted)
    }

    /// The sizes that have that much, or state nothing.
    pub fn at_least(&self, wanted: u64) -> &Set {
        &self.sets[self.step(wanted)]
    }

    /// Keeps those of `set` that have that much, or else those that come closest.
    pub fn approach(&self, wanted: u64, set: &mut Set) {
        let enough = &self.sets[..=self.step(wanted)];
        if let Some(best) = enough[..enough.partition_point(|some| some.meets(set))].last() {
            set.keep(best);
        }
    }
}

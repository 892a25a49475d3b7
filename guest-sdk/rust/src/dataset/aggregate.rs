//! Built-in aggregate functions, which compose as tuples.

use std::cmp::Ordering;
use std::marker::PhantomData;

use super::Data;
use crate::Decimal;

/// An aggregate function over records `T`. Each record starts a state, and states are merged in any order and grouping.
///
/// [`Aggregates`] has the common ones. A tuple of aggregates is also an aggregate, and you can implement your own.
pub trait Aggregate<T>: 'static {
    /// The partial result for some of the records.
    type State: Data;
    /// The final result for all the records.
    type Output: Data;

    /// The state of one record.
    fn start(&self, record: &T) -> Self::State;
    /// Folds `other` into `state`.
    fn merge(state: &mut Self::State, other: Self::State);
    /// The result, from the state of all the records.
    fn finish(state: Self::State) -> Self::Output;
}

/// Makes the common aggregates over records of type `T`. See [`Grouped::aggregate`](super::Grouped::aggregate).
pub struct Aggregates<T>(PhantomData<T>);

impl<T> Aggregates<T> {
    pub(super) fn new() -> Self {
        Self(PhantomData)
    }

    /// How many records there are.
    pub fn count(&self) -> impl Aggregate<T, Output = u64> + use<T> {
        Count
    }

    /// The sum of a number that each record gives.
    pub fn sum<N: Number, F: Fn(&T) -> N + 'static>(
        &self,
        of: F,
    ) -> impl Aggregate<T, Output = N> + use<T, N, F> {
        Sum(of)
    }

    /// The mean of a number that each record gives, as a float.
    pub fn mean<N: Number, F: Fn(&T) -> N + 'static>(
        &self,
        of: F,
    ) -> impl Aggregate<T, Output = N::Mean> + use<T, N, F> {
        Mean(of)
    }

    /// The least of a value that each record gives. NaN is passed over, and `None` is less than anything.
    pub fn min<V: Data + PartialOrd, F: Fn(&T) -> V + 'static>(
        &self,
        of: F,
    ) -> impl Aggregate<T, Output = V> + use<T, V, F> {
        Extreme::<F, false>(of)
    }

    /// The greatest of a value that each record gives. NaN is passed over.
    pub fn max<V: Data + PartialOrd, F: Fn(&T) -> V + 'static>(
        &self,
        of: F,
    ) -> impl Aggregate<T, Output = V> + use<T, V, F> {
        Extreme::<F, true>(of)
    }
}

struct Count;

impl<T> Aggregate<T> for Count {
    type State = u64;
    type Output = u64;

    fn start(&self, _: &T) -> u64 {
        1
    }

    fn merge(count: &mut u64, other: u64) {
        *count += other;
    }

    fn finish(count: u64) -> u64 {
        count
    }
}

struct Sum<F>(F);

impl<T, N: Number, F: Fn(&T) -> N + 'static> Aggregate<T> for Sum<F> {
    type State = N;
    type Output = N;

    #[inline(always)]
    fn start(&self, record: &T) -> N {
        self.0(record)
    }

    #[inline(always)]
    fn merge(sum: &mut N, other: N) {
        sum.accumulate(other);
    }

    fn finish(sum: N) -> N {
        sum
    }
}

struct Mean<F>(F);

impl<T, N: Number, F: Fn(&T) -> N + 'static> Aggregate<T> for Mean<F> {
    type State = (N::Wide, u64);
    type Output = N::Mean;

    #[inline(always)]
    fn start(&self, record: &T) -> Self::State {
        self.0(record).widen()
    }

    #[inline(always)]
    fn merge((sum, count): &mut Self::State, other: Self::State) {
        sum.accumulate(other.0);
        *count += other.1;
    }

    fn finish((sum, count): Self::State) -> N::Mean {
        N::mean(sum, count)
    }
}

struct Extreme<F, const GREATEST: bool>(F);

impl<T, V: Data + PartialOrd, F: Fn(&T) -> V + 'static, const GREATEST: bool> Aggregate<T>
    for Extreme<F, GREATEST>
{
    type State = V;
    type Output = V;

    fn start(&self, record: &T) -> V {
        self.0(record)
    }

    fn merge(best: &mut V, other: V) {
        let better = if GREATEST { Ordering::Greater } else { Ordering::Less };
        let is_nan = |value: &V| value.partial_cmp(value).is_none();
        if other.partial_cmp(best) == Some(better) || is_nan(best) {
            *best = other;
        }
    }

    fn finish(best: V) -> V {
        best
    }
}

macro_rules! tuples {
    ($([$($type:ident $index:tt)*])*) => {$(
        impl<T, $($type: Aggregate<T>),*> Aggregate<T> for ($($type,)*) {
            type State = ($($type::State,)*);
            type Output = ($($type::Output,)*);

            #[inline(always)]
            fn start(&self, record: &T) -> Self::State {
                ($(self.$index.start(record),)*)
            }

            #[inline(always)]
            fn merge(state: &mut Self::State, other: Self::State) {
                $($type::merge(&mut state.$index, other.$index);)*
            }

            fn finish(state: Self::State) -> Self::Output {
                ($($type::finish(state.$index),)*)
            }
        }
    )*};
}

tuples! {
    [A 0 B 1]
    [A 0 B 1 C 2]
    [A 0 B 1 C 2 D 3]
    [A 0 B 1 C 2 D 3 E 4]
    [A 0 B 1 C 2 D 3 E 4 F 5]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11]
}

/// What can be summed: an integer, a float, a [`Decimal`], or an `Option` of one, whose `None`s are passed over as in SQL.
/// A sum that its type cannot hold fails the job.
pub trait Number: Data {
    /// The type of the mean: `f64`, or `Option<f64>` for an optional number.
    type Mean: Data;
    /// The type that is summed for a mean.
    #[doc(hidden)]
    type Wide: Number;

    #[doc(hidden)]
    fn accumulate(&mut self, other: Self);
    /// The sum and the count of this number alone.
    #[doc(hidden)]
    fn widen(self) -> (Self::Wide, u64);
    #[doc(hidden)]
    fn mean(sum: Self::Wide, count: u64) -> Self::Mean;
}

macro_rules! numbers {
    ($($type:ty)* => $wide:ty, $add:expr) => {$(
        impl Number for $type {
            type Mean = f64;
            type Wide = $wide;

            #[inline(always)]
            fn accumulate(&mut self, other: Self) {
                let add: fn(Self, Self) -> Option<Self> = $add;
                *self = add(*self, other).expect(concat!("a sum does not fit in ", stringify!($type)));
            }

            #[inline(always)]
            fn widen(self) -> ($wide, u64) {
                (self as $wide, 1)
            }

            fn mean(sum: $wide, count: u64) -> f64 {
                sum as f64 / count as f64
            }
        }
    )*};
}

numbers!(u8 u16 u32 u64 usize i8 i16 i32 i64 i128 isize => i128, Self::checked_add);
numbers!(f32 f64 => f64, |a, b| Some(a + b));

impl<const SCALE: u8> Number for Decimal<SCALE> {
    type Mean = f64;
    type Wide = Self;

    #[inline(always)]
    fn accumulate(&mut self, other: Self) {
        *self += other;
    }

    #[inline(always)]
    fn widen(self) -> (Self, u64) {
        (self, 1)
    }

    fn mean(sum: Self, count: u64) -> f64 {
        sum.to_f64() / count as f64
    }
}

impl<N: Number> Number for Option<N> {
    type Mean = Option<N::Mean>;
    type Wide = Option<N::Wide>;

    fn accumulate(&mut self, other: Self) {
        match (self, other) {
            (Some(sum), Some(other)) => sum.accumulate(other),
            (sum @ None, other) => *sum = other,
            (Some(_), None) => {}
        }
    }

    fn widen(self) -> (Self::Wide, u64) {
        self.map(N::widen).map_or((None, 0), |(sum, count)| (Some(sum), count))
    }

    fn mean(sum: Self::Wide, count: u64) -> Self::Mean {
        sum.map(|sum| N::mean(sum, count))
    }
}

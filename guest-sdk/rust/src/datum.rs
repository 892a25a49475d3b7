//! The types that can be emitted, and the owned types that combiners and reducers receive for them.

use std::cmp::Ordering;

use serde::ser::SerializeTuple;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Date, Decimal, Line, TextBuf, Timestamp};

/// Something that can be emitted as a key or a value:
///
/// - numbers, strings, dates and the like, by value;
/// - a reference to anything that is `Serialize` and `ToOwned`, such as `&Text`, `&str` or `&YourStruct`;
/// - tuples and options of these.
///
/// Emitting only encodes it, so borrowed data is never cloned, unless a combiner needs to keep a value.
#[diagnostic::on_unimplemented(
    note = "emit a type of your own by reference, and derive Clone and Serialize for it"
)]
pub trait Datum: Serialize {
    /// The type that combiners, reducers and later stages get: `String` for `&str`, [`TextBuf`] for `&Text`.
    type Owned;

    /// Makes the owned form.
    fn into_owned(self) -> Self::Owned;

    /// As `serialize`, but always inlined, so that branches that depend only on the types are resolved at compile time.
    #[doc(hidden)]
    #[inline(always)]
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.serialize(to)
    }
}

/// Serializes a [`Datum`] through its inlined `write`.
pub struct Inlined<'a, T>(pub &'a T);

impl<T: Datum> Serialize for Inlined<'_, T> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.write(to)
    }
}

impl<T: Serialize + ToOwned + ?Sized> Datum for &T {
    type Owned = T::Owned;

    #[inline]
    fn into_owned(self) -> T::Owned {
        T::to_owned(self)
    }

    #[inline(always)]
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, to)
    }
}

impl Datum for &Line {
    type Owned = TextBuf;

    fn into_owned(self) -> TextBuf {
        self.text().to_owned()
    }
}

macro_rules! owned {
    ($($([$($generics:tt)*])? $type:path),*) => {$(
        impl$(<$($generics)*>)? Datum for $type {
            type Owned = Self;

            #[inline(always)]
            fn into_owned(self) -> Self {
                self
            }
        }
    )*};
}

owned!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64, bool, char);
owned!(String, TextBuf, Date, Timestamp, [const SCALE: u8] Decimal<SCALE>, [T: Serialize] Vec<T>);

impl<T: Datum> Datum for Option<T> {
    type Owned = Option<T::Owned>;

    fn into_owned(self) -> Self::Owned {
        self.map(T::into_owned)
    }
}

macro_rules! tuples {
    () => {
        impl Datum for () {
            type Owned = ();

            fn into_owned(self) {}
        }
    };
    ($first:ident $($type:ident)*) => {
        #[allow(non_snake_case, reason = "each item is named after its type")]
        impl<$first: Datum, $($type: Datum),*> Datum for ($first, $($type),*) {
            type Owned = ($first::Owned, $($type::Owned),*);

            #[inline]
            fn into_owned(self) -> Self::Owned {
                let ($first, $($type),*) = self;
                ($first.into_owned(), $($type.into_owned()),*)
            }

            #[inline(always)]
            fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let ($first, $($type),*) = self;
                let mut tuple = to.serialize_tuple([stringify!($first), $(stringify!($type)),*].len())?;
                tuple.serialize_element(&Inlined($first))?;
                $(tuple.serialize_element(&Inlined($type))?;)*
                tuple.end()
            }
        }

        tuples!($($type)*);
    };
}

tuples!(A B C D E F G H I J K L);

/// Sorts a key, or a part of one, from the largest to the smallest. It prints as what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename = "$shufflebox::Descending")]
pub struct Descending<T>(pub T);

impl<T: PartialOrd> PartialOrd for Descending<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        other.0.partial_cmp(&self.0)
    }
}

impl<T: Ord> Ord for Descending<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl<T: Datum> Datum for Descending<T> {
    type Owned = Descending<T::Owned>;

    fn into_owned(self) -> Self::Owned {
        Descending(self.0.into_owned())
    }
}

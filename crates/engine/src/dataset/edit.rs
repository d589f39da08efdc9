//! Storing, changing and removing values. The command that does so then declares the change.

use skerry_store::{Access, Content, Found, Keep, Key, Kind, Object, Packing, Time};

use super::Dataset;
use crate::Outcome;
use crate::changes::Event;

impl Dataset {
    /// Changes a collection, if the key exists, and deletes the key if that leaves it empty.
    #[inline]
    pub(crate) fn modify<R>(
        &mut self,
        key: Key<'_>,
        kind: Kind,
        modify: impl FnOnce(&mut Object, &Packing) -> R,
    ) -> Outcome<Option<R>> {
        Ok(self.find_as(key, kind)?.map(|found| self.modify_found(found, modify)))
    }

    /// The same, but a missing key starts out as [`Object::empty`], and stays missing if it is left
    /// empty.
    #[inline]
    pub(crate) fn modify_or_create<R>(
        &mut self,
        key: Key<'_>,
        kind: Kind,
        modify: impl FnOnce(&mut Object, &Packing) -> R,
    ) -> Outcome<R> {
        let found = self.find_as(key, kind)?;
        Ok(self.modify_or_create_found(key, found, kind, modify))
    }

    /// `found` is what looking the key up has just returned.
    #[inline]
    pub(crate) fn modify_or_create_found<R>(
        &mut self,
        key: Key<'_>,
        found: Option<Found<'_>>,
        kind: Kind,
        modify: impl FnOnce(&mut Object, &Packing) -> R,
    ) -> R {
        if let Some(found) = found {
            return self.modify_found(found, modify);
        }
        let mut object = Object::empty();
        let result = modify(&mut object, &self.keyspace.packing);
        if !object.is_spent() {
            self.put(key, None, kind, Content::Object(object), None);
        }
        result
    }

    #[inline]
    pub(crate) fn modify_found<R>(
        &mut self,
        found: Found<'_>,
        modify: impl FnOnce(&mut Object, &Packing) -> R,
    ) -> R {
        let (packing, mut is_spent) = (self.keyspace.packing, false);
        let result = self.edit(found, |object| {
            let result = modify(object, &packing);
            is_spent = object.is_spent();
            (result, if is_spent { Keep::No } else { Keep::Yes })
        });
        self.has_emptied = is_spent;
        result
    }

    /// Stores the collection that a command has computed in place of whatever the key holds, and
    /// declares the change. An empty one deletes the key.
    pub(crate) fn store_result(&mut self, key: Key<'_>, kind: Kind, result: Object, event: Event) {
        let old = self.find(key);
        if !result.is_spent() {
            self.put(key, old, kind, Content::Object(result), None);
            self.changed(key, event);
        } else if let Some(found) = old {
            self.remove(found);
            self.changed(key, Event::Generic("del"));
        }
    }

    /// Stores a value. `old` is what looking the key up has just returned.
    #[inline(always)]
    pub(crate) fn put(
        &mut self,
        key: Key<'_>,
        old: Option<Found<'_>>,
        kind: Kind,
        content: Content<'_>,
        deadline: Option<Time>,
    ) {
        if old.is_none() {
            self.changes.push(self.selected, key.bytes(), Event::New);
        }
        let access = self.next_access(old);
        self.raw_mut().put(key, old, kind, content, deadline, access);
    }

    /// The same for a whole key that is renamed, copied or restored. It is announced as new even if
    /// it takes the place of another.
    pub(crate) fn put_whole(
        &mut self,
        key: Key<'_>,
        old: Option<Found<'_>>,
        kind: Kind,
        value: Object,
        deadline: Option<Time>,
    ) {
        if old.is_some() {
            self.changes.push(self.selected, key.bytes(), Event::New);
        }
        self.put(key, old, kind, Content::Object(value), deadline);
    }

    /// Changes a value in place.
    #[inline]
    pub(crate) fn edit<R>(
        &mut self,
        found: Found<'_>,
        edit: impl FnOnce(&mut Object) -> (R, Keep),
    ) -> R {
        let access = self.next_access(Some(found));
        self.raw_mut().edit(found, access, edit)
    }

    pub(crate) fn set_deadline(&mut self, found: Found<'_>, deadline: Option<Time>) {
        let access = self.next_access(Some(found));
        self.raw_mut().set_deadline(found, deadline, access);
    }

    /// Gives a key the history of use that it had elsewhere.
    pub(crate) fn set_access(&mut self, key: Key<'_>, access: Access) {
        if let Some((found, _)) = self.raw().find(key) {
            self.raw_mut().touch(found, access);
        }
    }

    pub(crate) fn remove(&mut self, found: Found<'_>) {
        self.raw_mut().remove(found);
    }

    /// Removes a key and returns its value.
    pub(crate) fn take(&mut self, found: Found<'_>) -> Object {
        self.raw_mut().take(found)
    }
}

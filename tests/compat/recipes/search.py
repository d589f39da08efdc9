"""Search by inverted index: for each word, the set of the documents that have it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from redis import Redis
from redis.client import Pipeline


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


@dataclass(frozen=True)
class Index:
    client: Redis
    name: str

    def put(self, document: str, text: str) -> None:
        """Adds or replaces a document. An empty text removes it."""
        own_words, new = f"{self.name}:document:{document}", words_of(text)

        def attempt(pipe: Pipeline) -> None:
            old = set(map(str, pipe.smembers(own_words)))
            pipe.multi()
            for word in old - new:
                pipe.srem(self._word_key(word), document)
                pipe.srem(own_words, word)
            for word in new - old:
                pipe.sadd(self._word_key(word), document)
                pipe.sadd(own_words, word)

        self.client.transaction(attempt, own_words)

    def with_any(self, words: str) -> set[str]:
        keys = self._word_keys(words_of(words))
        return set(map(str, self.client.sunion(keys))) if keys else set()

    def with_all(self, words: str, without: str = "") -> set[str]:
        wanted, unwanted = self._word_keys(words_of(words)), self._word_keys(words_of(without))
        if not wanted:
            return set()
        # No other client sees inside a transaction, so all can use the same scratch key.
        scratch = f"{self.name}:scratch"
        transaction = self.client.pipeline()
        transaction.sinterstore(scratch, wanted)
        transaction.sdiff([scratch, *unwanted])
        transaction.delete(scratch)
        return set(transaction.execute()[1])

    def _word_keys(self, words: Iterable[str]) -> list[str]:
        return [self._word_key(word) for word in words]

    def _word_key(self, word: str) -> str:
        return f"{self.name}:word:{word}"

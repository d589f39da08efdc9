"""A marketplace in which an item and its price change hands together, by optimistic locking."""

from dataclasses import dataclass
from typing import cast

from redis import Redis
from redis.client import Pipeline

# A sorted set of "seller:item", scored by price.
LISTINGS = "market:listings"


def funds_key(user: str) -> str:
    return f"market:funds:{user}"


def inventory_key(user: str) -> str:
    return f"market:inventory:{user}"


@dataclass(frozen=True)
class Listing:
    seller: str
    item: str
    price: int

    @property
    def member(self) -> str:
        return f"{self.seller}:{self.item}"


def listings(client: Redis) -> list[Listing]:
    """What is for sale, the cheapest first."""
    rows = cast(list[tuple[str, float]], client.zrange(LISTINGS, 0, -1, withscores=True))
    found = []
    for member, price in rows:
        seller, item = member.split(":", 1)
        found.append(Listing(seller, item, int(price)))
    return found


def offer(client: Redis, listing: Listing) -> bool:
    """Moves an item from its seller's inventory to the market, if the seller has it."""
    inventory = inventory_key(listing.seller)

    def attempt(pipe: Pipeline) -> None:
        if pipe.sismember(inventory, listing.item):
            pipe.multi()
            pipe.srem(inventory, listing.item)
            pipe.zadd(LISTINGS, {listing.member: listing.price})

    return bool(client.transaction(attempt, inventory))


def buy(client: Redis, buyer: str, listing: Listing) -> bool:
    """Fails if the item is gone, its price has changed, or the buyer cannot pay."""
    funds = funds_key(buyer)

    def attempt(pipe: Pipeline) -> None:
        is_offered = pipe.zscore(LISTINGS, listing.member) == listing.price
        if is_offered and int(pipe.get(funds) or 0) >= listing.price:
            pipe.multi()
            pipe.decrby(funds, listing.price)
            pipe.incrby(funds_key(listing.seller), listing.price)
            pipe.zrem(LISTINGS, listing.member)
            pipe.sadd(inventory_key(buyer), listing.item)

    # This watches the keys, and starts over whenever one changes before EXEC.
    return bool(client.transaction(attempt, LISTINGS, funds))

"""Gives a request the claims of its token, from a cache or by verifying it."""

from itertools import islice

from dripgate.engine.policy import Policy
from dripgate.engine.readers import Readers
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.templates import Variable
from dripgate.holdings import Holdings
from dripgate.tokens.claims import AMBIGUOUS_CLAIMS, NO_CLAIMS, Claims, claims_in
from dripgate.tokens.terms import TokenFault, TokenKey

MAX_CACHE_BYTES = 32 * 1024 * 1024
# Roughly what an entry takes besides its text, and what each member of a claim does.
ENTRY_BYTES = 1024
MEMBER_BYTES = 64
# For each token that is added. So expired ones go faster than they come.
ENTRIES_SWEPT = 4


class TokenReader:
    """Only verified tokens are cached. When it is full, the `sub` with the most gives way."""

    __slots__ = (
        "_cache",
        "_cached_bytes",
        "_holdings",
        "_is_from_bearer",
        "_max_bytes",
        "_names",
        "_read",
        "defers",
        "verifier",
    )

    def __init__(self, policy: Policy, readers: Readers, max_bytes: int = MAX_CACHE_BYTES) -> None:
        from dripgate.tokens.verifier import Verifier

        assert policy.jwt is not None
        self.verifier = Verifier(policy.jwt.terms)
        # Set by a caller that chooses when to `verify`. `Limiter.check` then leaves that to it.
        self.defers = False
        self._names = policy.claim_names
        self._read = readers.template(policy.jwt.source)
        self._is_from_bearer = (
            policy.jwt.source.parts == (Variable("bearer_token"),)
            and "bearer_token" not in policy.maps
        )
        self._cache: dict[str, Claims] = {}
        self._holdings = Holdings()
        self._cached_bytes, self._max_bytes = 0, max_bytes

    def use_keys(self, keys: tuple[TokenKey, ...]) -> None:
        if not set(keys).issuperset(self.verifier.keys):
            self._cache, self._holdings, self._cached_bytes = {}, Holdings(), 0
        if keys != self.verifier.keys:
            self.verifier.use_keys(keys)

    def token_of(self, request: Request) -> str:
        """Raises BadRequestError if the request has two."""
        text = self._read(request)
        return text[7:].lstrip() if text[:7].lower() == "bearer " else text

    def attach_claims(self, request: Request, now_ms: int) -> bool:
        """Sets `request.claims`. False if that needs a verification, and those are deferred."""
        if not (self.recall(request, now_ms) or self.defers):
            self.verify(request, now_ms)
        return request.claims is not None

    def recall(self, request: Request, now_ms: int) -> bool:
        """Sets `request.claims` if that needs no verification."""
        claims = None
        if self._is_from_bearer:
            # The usual spelling is looked up without being split into words.
            values = request.headers.getall("authorization", ())
            if len(values) == 1:
                credentials = values[0]
                if credentials.startswith("Bearer "):
                    claims = self._cache.get(credentials[7:])
        if claims is None:
            try:
                token = self.token_of(request)
            except BadRequestError:
                request.claims = AMBIGUOUS_CLAIMS
                return True
            if not token:
                request.claims = NO_CLAIMS
                return True
            claims = self._cache.get(token)
        if claims is None or now_ms >= claims.expires_ms:
            return False
        request.claims = claims
        return True

    def verify(self, request: Request, now_ms: int) -> TokenFault | None:
        """Sets `request.claims` where `recall` could not. Returns why they are empty, if so."""
        token = self.token_of(request)
        self._forget(token)
        verified = self.verifier.verify(token, now_ms)
        if isinstance(verified, TokenFault):
            request.claims = NO_CLAIMS
            return verified
        request.claims = claims_in(verified.payload, self._names, verified.expires_ms)
        self._sweep(now_ms)
        self._cache[token] = request.claims
        self._holdings.add(hash(str(verified.payload.get("sub"))), token)
        self._cached_bytes += _entry_bytes(token, request.claims)
        while self._cached_bytes > self._max_bytes:
            self._forget(next(self._holdings.of_largest()))
        return None

    def _sweep(self, now_ms: int) -> None:
        """Forgets the first entries if they have expired, and otherwise moves them to the end."""
        for token in list(islice(self._cache, ENTRIES_SWEPT)):
            if now_ms >= self._cache[token].expires_ms:
                self._forget(token)
            else:
                self._cache[token] = self._cache.pop(token)

    def _forget(self, token: str) -> None:
        if (claims := self._cache.pop(token, None)) is not None:
            self._holdings.discard(token)
            self._cached_bytes -= _entry_bytes(token, claims)


def _entry_bytes(token: str, claims: Claims) -> int:
    # A claim's text is kept twice: whole, and as members.
    text_bytes = len(token) + 2 * sum(map(len, claims.texts.values()))
    return ENTRY_BYTES + text_bytes + MEMBER_BYTES * sum(map(len, claims.members.values()))

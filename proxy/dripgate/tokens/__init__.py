"""JSON Web Tokens: their keys, their verification and their claims. No I/O and no clock.

Only `key_formats` and `verifier` import PyJWT and cryptography. Import those two late, so that a
proxy without `jwt` loads neither.
"""

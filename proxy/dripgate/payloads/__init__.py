"""What bodies say: the fields of a request's, and the tokens of a language model's."""

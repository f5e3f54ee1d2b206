"""Finding a form of request in which a host reads the same prompt as the reference, and trims nothing by default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from draftline_inference.core.errors import InferenceError
from draftline_inference.verify import prompts
from draftline_inference.verify.host import Fields, Host, HostError
from draftline_inference.verify.reference import Reference
from draftline_inference.verify.replies import HostReply

CHAT, COMPLETIONS = "chat/completions", "completions"

_NEUTRAL = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
# Not in OpenAI's API, so some hosts refuse them. Others fill them in from the checkpoint unless they are given.
_NEUTRAL_EXTENSIONS = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}


class PromptMismatch(InferenceError):
    """The host tokenizes the prompt differently. Its probabilities then differ too, which is no fault in sampling."""


@dataclass(frozen=True, slots=True)
class RequestFormat:
    host: Host
    reference: Reference
    route: str
    extra: Fields
    has_extensions: bool = True
    has_logprobs: bool = True

    def ask(self, asked: Sequence[str], max_tokens: int, **changes: Any) -> list[HostReply]:
        """The host's reply to each prompt. A field that is changed to None is not sent."""
        replies = self.host.complete(self.route, [self._request(prompt, max_tokens) | changes for prompt in asked])
        for prompt, reply in zip(asked, replies, strict=True):
            self._check_prompt(prompt, reply)
        return replies

    def _request(self, prompt: str, max_tokens: int) -> dict[str, Any]:
        fields: dict[str, Any] = {"max_tokens": max_tokens, **_NEUTRAL}
        if self.route == CHAT:
            fields["messages"] = prompts.conversation(prompt)
            fields["chat_template_kwargs"] = self.reference.template_switches or None
        else:
            fields["prompt"] = self.reference.encode(prompt)
        if self.has_extensions:
            fields |= _NEUTRAL_EXTENSIONS
        if self.has_logprobs:
            fields["logprobs"] = True if self.route == CHAT else 1
        return fields | dict(self.extra)

    def _check_prompt(self, prompt: str, reply: HostReply) -> None:
        theirs, ours = reply.usage.prompt_tokens if reply.usage else None, len(self.reference.encode(prompt))
        if theirs and theirs != ours:
            raise PromptMismatch(
                f"The host counts {theirs} tokens in a prompt that has {ours} under the reference, so its chat "
                "template or tokenizer differs. Check --reference, or name a folder that has the host's template."
            )


def negotiate(host: Host, reference: Reference, extra: Fields) -> RequestFormat:
    """Find a format that the host takes. Chat comes first, as people use it; a completion takes plain token ids."""
    completions = RequestFormat(host, reference, COMPLETIONS, extra)
    if reference.template is None:
        return _probe(completions)
    try:
        return _probe(replace(completions, route=CHAT))
    except (PromptMismatch, HostError) as chat_error:
        if isinstance(chat_error, HostError) and chat_error.status != 404:
            raise
        try:
            return _probe(completions)
        except HostError as error:
            if error.refuses_a_field or error.status in (404, 405, 501):
                raise chat_error from None
            raise


def _probe(richest: RequestFormat) -> RequestFormat:
    refusals = []
    for has_extensions, has_logprobs in (True, True), (False, True), (True, False), (False, False):
        form = replace(richest, has_extensions=has_extensions, has_logprobs=has_logprobs)
        try:
            form.ask(prompts.OPEN[:1], 1)
            return form
        except HostError as error:
            if not error.refuses_a_field:
                raise
            refusals.append(error)
    raise refusals[-1]  # the plainest request's, which names what we cannot do without

"""Exact greedy NMS in Triton, wholly on the device and in linear memory.

Boxes are put in visiting order, then taken a chunk at a time. *Marking* finds which boxes of the
chunk overlap one another, and strikes out those that a kept box suppresses. *Resolving* walks the
marks and appends to the kept boxes. Small images go through all three steps in one launch. In
large ones, `nms_spatial` first settles most boxes, and only the rest are taken in chunks.

Each image's scratch holds three int32 arrays:

    order      [size]         box indices in visiting order, -1 where the score is too low
    survivors  [size]         the same, also -1 where struck out
    marks      [words, span]  bit b of [w, j]: box 32w+b of the chunk would suppress its box j

Loops are `while`, because Triton 3.6 cannot interpret `range` over a run-time value.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from facedet_fast.kernels.launch import Launch, divide_up, float_bits, float_from_bits
from facedet_fast.kernels.nms_spatial import settle
from facedet_fast.kernels.rotated import prepare
from facedet_fast.kernels.rule import Rule, load_candidates, suppresses

WORD = tl.constexpr(32)
TILE = tl.constexpr(128)
WORDS_PER_TILE = tl.constexpr(4)
# Boxes tested against a tile at a time. With 32, a thread needs over 140 registers, not 60.
RIVALS = tl.constexpr(8)
# A thread then has two rotated pairs at a time, and room for their registers.
ROTATED_RIVALS = tl.constexpr(4)
ROTATED_WARPS = 8


class Limits(NamedTuple):
    one_launch: int = 256  # boxes that one program handles alone
    chunk: int = 2048
    kept_shares: int = 128  # programs that test a tile against the kept boxes
    ranked_pairs: int = 2**29  # beyond this many comparisons, torch.sort orders the boxes
    settled: int = 2**14  # beyond this many boxes, most are settled among their neighbours
    neighbours: int = 128  # groups that a group may meet there


LIMITS = Limits()


@triton.jit
def _visiting_key(score: tl.tensor) -> tl.tensor:
    """Ascending keys visit scores in descending order, with NaN first and +0 equal to -0."""
    if score.dtype == tl.float32:
        bits = score.to(tl.int32, bitcast=True)
        largest = tl.full((), 2**31 - 1, tl.int32)
    else:
        bits = score.to(tl.int64, bitcast=True)
        largest = tl.full((), 2**63 - 1, tl.int64)
    return tl.where(score == score, tl.where(bits < 0, bits & largest, -bits), -largest)


@triton.jit
def _rank(
    scores: tl.tensor,
    order: tl.tensor,
    size: tl.tensor,
    first: tl.tensor,
    score_bits: tl.tensor,
    FILTER: tl.constexpr,
) -> None:
    """Places some boxes in the order by counting those ahead of each."""
    index = first + tl.arange(0, WORD)
    score = tl.load(scores + index, index < size)
    key = _visiting_key(score)[:, None]
    ahead = tl.zeros((WORD, TILE), tl.int32)
    start = 0
    while start < size:
        other = start + tl.arange(0, TILE)[None, :]
        other_key = _visiting_key(tl.load(scores + other, other < size, -float("inf")))
        ahead += (other_key < key + (other < index[:, None]).to(tl.int32)).to(tl.int32)
        start += TILE
    rank = tl.sum(ahead, 1)
    entry = index
    if FILTER:
        entry = tl.where(score > float_from_bits(score_bits, score.dtype), index, -1)
    tl.store(order + rank, entry, index < size)
    tl.store(order + size + rank, entry, index < size)


@triton.jit
def _mark(
    boxes: tl.tensor,
    idxs: tl.tensor,
    order: tl.tensor,
    offset: tl.tensor,
    size: tl.tensor,
    span: tl.tensor,
    start: tl.tensor,
    tile: tl.tensor,
    word: tl.tensor,
    iou_bits: tl.tensor,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    later = tile * TILE + tl.arange(0, TILE)
    index = tl.load(order + start + later, start + later < size, -1)
    STEP: tl.constexpr = ROTATED_RIVALS if ROTATED else RIVALS
    if tl.max(index) >= 0:
        candidates = load_candidates(boxes, idxs, offset, index, ROTATED)
        marks = tl.zeros((TILE,), tl.int32)
        first = word * WORD
        while first < tl.minimum(word * WORD + WORD, size - start):
            earlier = first + tl.arange(0, STEP)
            rival = tl.load(order + tl.minimum(start + earlier, size - 1))
            rivals = load_candidates(boxes, idxs, offset, rival, ROTATED)
            wanted = (earlier[:, None] < later[None, :]) & (index[None, :] >= 0)
            hit = suppresses(rivals, candidates, wanted, iou_bits, METRIC)
            marks += tl.sum(tl.where(hit, 1 << (earlier[:, None] % WORD), 0), 0)
            first += STEP
        tl.store(order + size + size + word * span + later, marks, later < span)


@triton.jit
def _strike(
    boxes: tl.tensor,
    idxs: tl.tensor,
    order: tl.tensor,
    offset: tl.tensor,
    size: tl.tensor,
    position: tl.tensor,
    kept: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    iou_bits: tl.tensor,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    """Removes from the survivors at `position` those that one of `kept[first:end]` suppresses."""
    index = tl.load(order + position, position < size, -1)
    STEP: tl.constexpr = ROTATED_RIVALS if ROTATED else RIVALS
    if tl.max(index) >= 0:
        candidates = load_candidates(boxes, idxs, offset, index, ROTATED)
        struck = tl.zeros((TILE,), tl.int32)
        while first < end:
            rival = tl.load(kept + tl.minimum(first + tl.arange(0, STEP), end - 1)).to(tl.int32)
            rivals = load_candidates(boxes, idxs, offset, rival, ROTATED)
            wanted = (struck == 0) & (index >= 0)
            hit = suppresses(rivals, candidates, wanted[None, :], iou_bits, METRIC)
            struck |= tl.max(hit.to(tl.int32), 0)
            first += STEP
        # Other programs may store the same value, and nothing reads it during this launch.
        tl.store(order + size + position, -1, struck != 0)


@triton.jit
def _pack(flags: tl.tensor) -> tl.tensor:
    """[TILE] booleans as [WORDS_PER_TILE] words."""
    bits = tl.where(flags, 1 << (tl.arange(0, TILE) % WORD), 0)
    return tl.sum(tl.reshape(bits, (WORDS_PER_TILE, WORD)), 1)


@triton.jit
def _resolve(
    order: tl.tensor,
    kept: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    span: tl.tensor,
    start: tl.tensor,
    max_output: tl.tensor,
    TILES: tl.constexpr,
) -> tl.tensor:
    """Appends a chunk's survivors to the `count` boxes in `kept`, and returns the new count."""
    marks = order + size + size
    tiles = tl.arange(0, TILES)
    words = tl.arange(0, WORDS_PER_TILE)
    all_words = tiles[:, None] * WORDS_PER_TILE + words[None, :]
    kept_words = tl.zeros((TILES, WORDS_PER_TILE), tl.int32)
    tile = 0
    while (tile * TILE < tl.minimum(span, size - start)) & (count < max_output):
        later = tile * TILE + tl.arange(0, TILE)
        index = tl.load(order + size + start + later, start + later < size, -1)
        alive = index >= 0
        if tl.max(index) >= 0:
            # Only words with a kept box are read; the others may never have been written.
            needed = (kept_words != 0)[:, :, None] & alive[None, None, :]
            earlier = tl.load(marks + (all_words * span)[:, :, None] + later, needed, 0)
            hits = ((earlier & kept_words[:, :, None]) != 0).to(tl.int32)
            alive &= tl.max(tl.max(hits, 0), 0) == 0

            # Each round settles at least the next box; the only fixed point is the greedy answer.
            guess = _pack(alive)
            own_words = tile * WORDS_PER_TILE + words
            needed_here = (guess != 0)[:, None] & alive[None, :]
            rivals = tl.load(marks + own_words[:, None] * span + later[None, :], needed_here, 0)
            keep = alive
            changed = 1
            while changed != 0:
                keep = alive & (tl.max(((rivals & guess[:, None]) != 0).to(tl.int32), 0) == 0)
                packed = _pack(keep)
                changed = tl.max((packed != guess).to(tl.int32))
                guess = packed
            kept_words = tl.where(tiles[:, None] == tile, guess[None, :], kept_words)

            slot = count + tl.cumsum(keep.to(tl.int32), 0) - 1
            tl.store(kept + slot, index, keep & (slot < max_output))
            count += tl.sum(keep.to(tl.int32))
        tile += 1
    return tl.minimum(count, max_output).to(tl.int64)


@triton.jit
def _pad(kept: tl.tensor, count: tl.tensor, max_output: tl.tensor) -> None:
    while count < max_output:
        slot = count + tl.arange(0, 1024)
        tl.store(kept + slot, -1, slot < max_output)
        count += 1024


# Sizes and thresholds change from call to call, and must not cause new compilations.
_VARYING: tuple[str, ...] = ("size", "span", "start", "end", "shares", "stride", "max_output")
_VARYING += ("iou_bits", "score_bits")


@triton.jit(do_not_specialize=_VARYING)
def _one_launch_kernel(
    boxes: tl.tensor,
    scores: tl.tensor,
    idxs: tl.tensor,
    scratch: tl.tensor,
    indices: tl.tensor,
    counts: tl.tensor,
    size: tl.int32,
    stride: tl.int64,
    max_output: tl.int64,
    iou_bits: tl.int64,
    score_bits: tl.int64,
    FILTER: tl.constexpr,
    TILES: tl.constexpr,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    order = scratch + image * stride
    first = 0
    while first < size:
        _rank(scores + image * size, order, size, first, score_bits, FILTER)
        first += WORD
    tl.debug_barrier()
    word = 0
    while word * WORD < size:
        tile = word // WORDS_PER_TILE
        while tile * TILE < size:
            _mark(
                boxes,
                idxs,
                order,
                image * size,
                size,
                size,
                0,
                tile,
                word,
                iou_bits,
                METRIC,
                ROTATED,
            )
            tile += 1
        word += 1
    tl.debug_barrier()
    kept = indices + image * max_output
    count = _resolve(order, kept, tl.zeros((), tl.int64), size, size, 0, max_output, TILES)
    tl.store(counts + image, count)
    _pad(kept, count, max_output)


@triton.jit(do_not_specialize=_VARYING)
def _rank_kernel(
    scores: tl.tensor,
    scratch: tl.tensor,
    size: tl.int32,
    stride: tl.int64,
    score_bits: tl.int64,
    FILTER: tl.constexpr,
) -> None:
    blocks = tl.cdiv(size, WORD)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    first = tl.program_id(0) % blocks * WORD
    _rank(scores + image * size, scratch + image * stride, size, first, score_bits, FILTER)


@triton.jit(do_not_specialize=_VARYING)
def _mark_kernel(
    boxes: tl.tensor,
    idxs: tl.tensor,
    scratch: tl.tensor,
    indices: tl.tensor,
    counts: tl.tensor,
    size: tl.int32,
    span: tl.int32,
    start: tl.int32,
    shares: tl.int32,
    stride: tl.int64,
    max_output: tl.int64,
    iou_bits: tl.int64,
    METRIC: tl.constexpr,
    ROTATED: tl.constexpr,
) -> None:
    """A program takes one tile, against a word of the chunk or a share of the kept boxes."""
    length = tl.minimum(span, size - start)
    tiles, words = tl.cdiv(length, TILE), tl.cdiv(length, WORD)
    tile = tl.program_id(0) % tiles
    word = tl.program_id(0) // tiles % (words + shares)
    image = (tl.program_id(0) // tiles // (words + shares)).to(tl.int64)
    order, offset = scratch + image * stride, image * size
    count = tl.load(counts + image, start > 0, 0)
    if count < max_output:
        if word >= words:
            share = tl.cdiv(count.to(tl.int32), shares * RIVALS) * RIVALS
            first = (word - words) * share
            end = tl.minimum(first + share, count.to(tl.int32))
            position = start + tile * TILE + tl.arange(0, TILE)
            kept = indices + image * max_output
            if first < end:
                _strike(
                    boxes,
                    idxs,
                    order,
                    offset,
                    size,
                    position,
                    kept,
                    first,
                    end,
                    iou_bits,
                    METRIC,
                    ROTATED,
                )
        elif word // WORDS_PER_TILE <= tile:
            _mark(
                boxes, idxs, order, offset, size, span, start, tile, word, iou_bits, METRIC, ROTATED
            )


@triton.jit(do_not_specialize=_VARYING)
def _resolve_kernel(
    scratch: tl.tensor,
    indices: tl.tensor,
    counts: tl.tensor,
    size: tl.int32,
    span: tl.int32,
    start: tl.int32,
    end: tl.int32,
    stride: tl.int64,
    max_output: tl.int64,
    TILES: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    kept = indices + image * max_output
    count = tl.load(counts + image, start > 0, 0)
    count = _resolve(scratch + image * stride, kept, count, size, span, start, max_output, TILES)
    tl.store(counts + image, count)
    if start + span >= end:
        _pad(kept, count, max_output)


class _Plan(NamedTuple):
    one_launch: Launch
    rank: Launch
    mark: Launch
    resolve: Launch


@functools.lru_cache(maxsize=256)
def _plan(rule: Rule, score_threshold: float | None, limits: Limits) -> _Plan:
    """Holds no count, so that a new count costs no more than a repeated one."""
    filtering: dict[str, Any] = {
        "score_bits": float_bits(score_threshold or 0.0),
        "FILTER": score_threshold is not None,
    }
    marking = rule.arguments() | ({"num_warps": ROTATED_WARPS} if rule.rotated else {})
    return _Plan(
        Launch(_one_launch_kernel, TILES=limits.one_launch // TILE.value, **filtering, **marking),
        # Left to choose, ptxas takes 72 registers for sm_80, and spills.
        Launch(_rank_kernel, maxnreg=168, **filtering),
        Launch(_mark_kernel, **marking),
        Launch(_resolve_kernel, TILES=limits.chunk // TILE.value, num_warps=8),
    )


def _sort(scores: Tensor, scratch: Tensor, score_threshold: float | None) -> None:
    # A radix sort would tell -0 from +0, and one NaN from another.
    canonical = (scores + 0.0).masked_fill_(scores.isnan(), torch.nan)
    ordered, order = canonical.sort(dim=1, descending=True, stable=True)
    if score_threshold is not None:
        order = order.where(ordered > score_threshold, -1)
    _store_order(scratch, order)


def _store_order(scratch: Tensor, order: Tensor) -> None:
    scratch[:, : 2 * order.shape[1]].unflatten(1, (2, -1)).copy_(order.unsqueeze(1))


def _chosen(order: Tensor, flags: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Each row's flagged entries, cut or padded with -1 to `length`, and their counts."""
    totals = flags.cumsum(1).clamp_(max=length + 1)
    packed = order.new_full((len(order), length + 2), -1)  # the ends take the unwanted entries
    return packed.scatter_(1, totals * flags, order)[:, 1:-1], totals[:, -1].clamp(max=length)


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int,
    metric: str = "iou",
    may_wait: bool = False,
) -> tuple[Tensor, Tensor]:
    """Contiguous [B,N,4], [B,N], [B,N] -> indices [B,max_output] padded with -1, counts [B].

    Rotated boxes are float64 [B,N,5]. With `may_wait`, a large call asks the GPU how many boxes are
    still open, and launches no empty chunks.
    """
    images, size, fields = boxes.shape
    rule = Rule(iou_threshold, boxes.dtype, metric, rotated=fields == 5)
    if rule.rotated:
        boxes = prepare(boxes)
    plan = _plan(rule, score_threshold, LIMITS)
    span = min(size, LIMITS.chunk)
    stride = 2 * size + divide_up(span, WORD.value) * span
    scratch = scores.new_empty((images, stride), dtype=torch.int32)
    indices = scores.new_empty((images, max_output), dtype=torch.int64)
    counts = indices.new_empty(images)
    tensors = scratch, indices, counts
    if size <= LIMITS.one_launch:
        sizes = size, stride, max_output
        plan.one_launch(boxes, scores, idxs, *tensors, programs=images, sizes=sizes)
        return indices, counts

    def take_chunks(end: int) -> None:
        for start in range(0, end, span):
            length = min(span, size - start)
            shares = min(divide_up(min(start, max_output), WORD.value), LIMITS.kept_shares)
            programs = divide_up(length, TILE.value) * (divide_up(length, WORD.value) + shares)
            sizes = size, span, start, shares, stride, max_output
            plan.mark(boxes, idxs, *tensors, programs=images * programs, sizes=sizes)
            sizes = size, span, start, end, stride, max_output
            plan.resolve(*tensors, programs=images, sizes=sizes)

    if images * size * size <= LIMITS.ranked_pairs:
        programs = images * divide_up(size, WORD.value)
        plan.rank(scores, scratch, programs=programs, sizes=(size, stride))
    else:
        _sort(scores, scratch, score_threshold)
    if size <= LIMITS.settled or max_output <= span:  # so few kept boxes are cheap rivals
        take_chunks(size)
        return indices, counts

    order = scratch[:, :size].long()
    kept, still_open = settle(boxes, idxs, order, rule, LIMITS.neighbours)
    open_order, open_counts = _chosen(order, still_open, size)
    _store_order(scratch, open_order)
    take_chunks(max(int(open_counts.max()), 1) if may_wait else size)
    kept_late = kept.new_zeros((images, size + 1)).scatter_(1, indices + 1, True)
    kept |= still_open & kept_late.gather(1, order + 1)
    kept_order, counts = _chosen(order, kept, max_output)
    return indices.copy_(kept_order), counts

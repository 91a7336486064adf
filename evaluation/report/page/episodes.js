const PAGE_SIZE = 100;
const SUMMARY_FIELDS = ["seen", "observed", "hypothesis", "uncertain", "reason"];

const categoriesOf = (episode) => Object.entries(episode.question.categories ?? {})
  .flatMap(([dimension, values]) => [values].flat().map((value) => `${dimension}: ${value}`));
const nameOf = (episode) =>
  ("step" in episode ? `step ${episode.step} \u00b7 ` : "") + episode.question.id
  + ("episode" in episode ? ` #${episode.episode}` : "");

function options({ question, answer, judged }) {
  const right = [question.answer, ...(question.other_answers ?? [])];
  if (!question.options.length) {
    return box("dl", [["answer", answer], ["reference", right.join(" | ")],
      ["judge", judged == null ? "" : judged ? "right" : "wrong"]].map(field));
  }
  return box("div.row", question.options.map((text, index) => {
    const letter = String.fromCharCode(65 + index), chosen = letter === answer;
    const kind = right.includes(letter) ? ".right" : !chosen ? "" : question.answer ? ".wrong" : ".right";
    return box(`span.option${kind}`, box("b", letter), ` ${text}`,
      right.includes(letter) && " \u2713", chosen && box("small", " chosen"));
  }));
}

function timeline({ turns, question, interval, duration_s: duration }) {
  const lane = (label, kind, spans) => box("div.lane", box("small", label), box(`div.track${kind}`, spans.map(
    ([from, to]) => html("i", { ...stretch(from / duration, Math.min(to / duration, 1)), title: clock(from) }))));
  return duration && box("div.timeline",
    turns.map((turn, index) => lane(`turn ${index + 1}`, "", turn.frame_times_s.map((time) => [time, time]))),
    interval && lane("cited", "", [interval]),
    question.evidence && lane("evidence", ".evidence", question.evidence),
    box("div.lane", box("span"), box("small.axis", [0, 1, 2, 3, 4].map((i) => box("span", clock(duration * i / 4))))));
}

const field = ([name, text]) => text?.trim() && [box("dt", name), box("dd", text.trim())];

// A valid reply by its blocks, and a summary by its five fields. Any other reply is shown as it was written.
function replyFields(turn) {
  const pattern = /<(\w+)>(.*?)<\/\1>/gs;
  if (!turn.valid || turn.reply.replace(pattern, "").trim()) return [["reply", turn.reply.trim() || "(empty)"]];
  return [...turn.reply.matchAll(pattern)].flatMap(([, tag, text]) => {
    const fields = tag === "summarize" && text.match(/^\s*P:(.*?)\bO:(.*?)\bH:(.*?)\bU:(.*?)\bR:(.*)$/s);
    return fields ? SUMMARY_FIELDS.map((name, index) => [name, fields[index + 1]]) : [[tag, text]];
  });
}

function frames({ frame_times_s: times, frame_regions: regions }, pictures) {
  const caption = (index) => clock(times[index]) + (regions?.[index] ? ", cropped" : "");
  if (!pictures?.length) return times.length > 0 && box("small", `Frames at ${times.map(clock).join(", ")}`);
  return box("div.frames",
    pictures.map(([index, jpeg]) => box("figure",
      html("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: `Frame at ${caption(index)}` }),
      box("figcaption.dim", caption(index)))),
    pictures.length < times.length && box("small", `${pictures.length} of ${times.length} frames`));
}

function turnView(episode, turn, index) {
  const open = !episode.question.options.length;
  const remembered = turn.memory && !turn.reply.includes(turn.memory) && turn.memory !== episode.turns[index - 1]?.memory;
  return box("div.turn",
    box("div.row", box("b", `Turn ${index + 1}`),
      turn.valid ? box("span.tag", turn.outcome) : box("span.tag.status.error", `invalid: ${turn.outcome}`),
      turn.margin != null && html(`span.option.${turn.margin > (open ? Math.log(0.5) : 0) ? "right" : "wrong"}`,
        { title: `${open ? "log p(reference)" : "log p(right option) \u2212 log p(best other)"}, had the policy answered now` },
        `margin ${signed(turn.margin)}`),
      box("small", `${turn.prompt_tokens} + ${turn.reply_tokens} tokens`)),
    box("div.body", frames(turn, episode.thumbnails?.[index]),
      box("dl", [...turn.observer_replies.map((text) => ["observer", text]), ...replyFields(turn),
        ["memory", remembered ? turn.memory : ""]].map(field))));
}

function episodeView(episode) {
  const { question, status, turns } = episode;
  const figures = { reward: episode.reward, advantage: episode.advantage, ...episode.reward_terms };
  return box("article.card.episode",
    box("div.row", status !== "unlabelled" && box(`span.tag.status.${status}`, status),
      box("small", `${nameOf(episode)} \u00b7 ${question.video_path.split(/[\\/]/).at(-1)}`),
      categoriesOf(episode).map((name) => box("span.tag", name))),
    box("h3", question.question), question.hint && box("p.dim", question.hint), options(episode),
    episode.error && box("p.notice", episode.error),
    episode.free_form && box("p.notice", "The last reply broke the protocol; its answer was read from the text."),
    timeline(episode),
    "reward" in episode && box("div.row", Object.entries(figures).map(
      ([name, value]) => value != null && box("span.tag", `${name} `, box("b", short(value))))),
    turns.map((turn, index) => turnView(episode, turn, index)),
    !episode.thumbnails && episode.frames > 0 && box("p.dim",
      "This episode's frames are not in the page. `foveate report FOLDER [--videos DIR]` adds more, from unchanged videos."));
}

// Only the rows in reach and the open episode exist as elements, so the number of episodes hardly matters.
function episodeBrowser(episodes) {
  const [list, detail, count] = [box("nav.card.list"), box("div"), box("small.count")];
  const wanted = { status: "all", category: "", step: "", text: "" };
  const only = (container, attribute, node) => {
    for (const other of container.children) other.setAttribute(attribute, other === node);
  };
  const item = (episode) => html(`button.item.${episode.status}`, {
    onclick() { only(list, "aria-current", this); detail.replaceChildren(episodeView(episode)); },
  }, box("span", episode.question.question), box("small", box("em", episode.status),
    ` \u00b7 ${nameOf(episode)} \u00b7 ${plural(episode.frames, "frame")}`));
  const extend = (rest) => {
    list.append(...rest.slice(0, PAGE_SIZE).map(item));
    const onclick = (event) => { event.target.remove(); extend(rest.slice(PAGE_SIZE)); };
    if (rest.length > PAGE_SIZE) list.append(html("button.more", { onclick }, "Show more"));
  };
  const matches = (e) => ["all", e.status].includes(wanted.status)
    && (!wanted.step || `step ${e.step}` === wanted.step)
    && (!wanted.category || categoriesOf(e).includes(wanted.category))
    && `${e.question.id} ${e.question.question}`.toLowerCase().includes(wanted.text.toLowerCase());
  const update = (change) => {
    Object.assign(wanted, change);
    const found = episodes.filter(matches);
    count.textContent = plural(found.length, "episode");
    list.replaceChildren();
    extend(found);
    if (found.length) list.firstChild.click();
    else detail.replaceChildren(box("p.card.dim", "No episode matches."));
  };
  list.onkeydown = (event) => {
    const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
    if (next.matches(".item")) next.click();
  };
  const view = [filters(episodes, update, only, count), box("div.browser", list, detail)];
  update({});
  return view;
}

function filters(episodes, update, only, count) {
  const statuses = ["all", "right", "wrong", "unanswered", "error", "unlabelled"].map((status) => {
    const size = episodes.filter((episode) => ["all", episode.status].includes(status)).length;
    function onclick() { only(this.parentNode, "aria-pressed", this); update({ status }); }
    return size > 0 && html("button", { onclick, "aria-pressed": status === "all" }, `${status} ${size}`);
  });
  const menu = (key, label, values) => values.length > 0 && html("select",
    { "aria-label": key, onchange: (event) => update({ [key]: event.target.value }) },
    html("option", { value: "" }, label), [...new Set(values)].map((value) => html("option", { value }, value)));
  return box("div.row.filters", box("div.row", statuses),
    menu("category", "All categories", episodes.flatMap(categoriesOf).sort()),
    menu("step", "All steps", episodes.filter((episode) => "step" in episode).map(({ step }) => `step ${step}`)),
    html("input", { type: "search", placeholder: "Search questions", "aria-label": "Search questions",
      oninput: (event) => update({ text: event.target.value }) }),
    count);
}

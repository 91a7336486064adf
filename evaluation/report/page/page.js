function scores({ results, caveats }) {
  const { official, accuracy_interval: interval } = results;
  const tile = (label, value, note) => box("div", box("small", label), box("b", value), box("small", note));
  const others = ["right", "wrong", "unanswered", "unlabelled"].filter((name) => results[name]).map((name) => `${results[name]} ${name}`);
  return [
    box("section.card.tiles",
      tile("Accuracy", percent(results.accuracy), interval ? `95%: ${interval.map(percent).join(" to ")}` : "answers hidden"),
      official.metric !== "accuracy" && tile(official.metric, percent(official.score), "official score"),
      results.looked_inside != null && tile("looked inside", percent(results.looked_inside), "saw a frame of the evidence"),
      official.grounding
        && tile("Acc@GQA", percent(official.grounding["Acc@GQA"]), `mIoP ${percent(official.grounding.mIoP)}`),
      tile("Questions", short(results.questions), others.join(", ")),
      tile("Errors", String(results.errors), results.errors ? "count against accuracy" : ""),
      ["Frames", "Turns", "Tokens", "Seconds"].map((name) => tile(name, short(results[name.toLowerCase()]), "a question")),
      tile("Invalid", percent(results.invalid_rate), "of replies")),
    caveats.map((caveat) => box("p.notice", caveat)),
  ];
}

function panels({ results, by_frames: byFrames }) {
  const found = Object.entries(results?.official.breakdown ?? {})
    .map(([dimension, groups]) => bars(`Accuracy by ${dimension}`, Object.entries(groups)));
  if (byFrames.length) found.push(bars("Accuracy by frames seen, errors apart", byFrames.map((row) => [`${row.frames} frames`, row])));
  return found.length > 0 && box("div.panels", found);
}

function settings({ config, results }) {
  const entries = Object.entries({ ...config, ...results?.hardware });
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return entries.length > 0 && box("details.card", box("summary", "Settings, versions and prompt"),
    box("table", entries.map(([key, value]) => box("tr", box("td.dim", key), box("td", text(value))))),
    results?.prompt && [box("pre", results.prompt.system), box("pre", results.prompt.user)]);
}

function report(data) {
  const { config, episodes, metrics, recorded, results } = data;
  const single = recorded === 1 && !metrics.length;
  const about = [config.model, config.agent, config.data].flat().filter(Boolean)
    .map((path) => path.split(/[\\/]/).slice(-2).join("/")).join(" \u00b7 ");
  return [
    box("header", box("h1", data.name), box("p.dim", about)),
    !results && !metrics.length && recorded > 0 && box("p.notice", "This run has not finished."),
    results && !single && scores(data),
    (metrics.length > 0 || !recorded) && curves(metrics),
    !single && panels(data),
    episodes.length < recorded && box("p.dim", `An even sample of ${episodes.length} of the ${recorded} episodes is listed.`),
    single ? episodeView(episodes[0]) : recorded > 0 && episodeBrowser(episodes),
    settings(data),
  ];
}

const DATA = JSON.parse(document.getElementById("data").textContent);
document.title = `${DATA.name} \u00b7 foveate`;
document.body.append(...report(DATA).flat(Infinity).filter(Boolean));

#let data = json(bytes(sys.inputs.data))
#let (accent, muted, rule) = (rgb("#0a7264"), rgb("#5c6968"), 0.5pt + rgb("#d5dbdb"))

// What people typed: each line takes its own direction, and a long word can break.
#let typed(value) = {
  show regex("[!-~]{26,}"): it => it.text.clusters().chunks(8).map(part => box(part.join())).join()
  value.split("\n").map(line => [#("\u{2068}" + line + "\u{2069}")]).join(linebreak())
}
#let note(body) = text(fill: muted, size: 8pt, body)
#let party(title, it) = [
  #note(title) \
  #strong(typed(it.legal_name))
  #if it.address != "" [\ #typed(it.address)]
  #if it.tax_id != "" [\ Tax id: #typed(it.tax_id)]
]
#let figures(columns, words, headings, ..cells) = table(
  columns: columns,
  align: (x, _) => if x < words { left } else { right },
  inset: (x, _) => (y: 4.5pt, left: if x == 0 { 0pt } else { 9pt }, right: 0pt),
  stroke: (_, _) => (bottom: rule),
  table.header(..headings.map(note)),
  ..cells,
)

#set document(title: "Statement " + data.number)
#set text(font: ("Noto Sans", "Helvetica Neue", "Liberation Sans", "DejaVu Sans", "Libertinus Serif"), size: 8.5pt, number-width: "tabular")
#set page(paper: "a4", margin: (x: 17mm, y: 20mm), footer: context note[
  Statement #data.number#if data.support != "" [. Questions: #data.support]
  #h(1fr) Page #counter(page).display("1 of 1", both: true)
])
#show heading: it => block(above: 20pt, below: 7pt, sticky: true, text(size: 11pt, it.body))
#show link: set text(fill: accent)

#grid(
  columns: (1fr, auto),
  gutter: 20pt,
  grid(
    columns: 2, align: horizon,
    if data.has_logo { pad(right: 8pt, image("/logo.png", height: 24pt)) },
    text(size: 15pt, weight: "bold", typed(data.site)),
  ),
  align(right)[
    #text(size: 15pt, weight: "bold")[Statement for #data.month] \
    #text(fill: muted)[Number #data.number \ #data.period \ Issued on #data.issued]
  ],
)
#v(12pt)
#grid(columns: (1fr, 1fr), gutter: 20pt, party("From", data.seller), party("To", data.buyer))
#if sys.inputs.has_codes == "yes" {
  note[A code such as \[U+4E2D\] stands for a Unicode character that our fonts lack. The CSV file has every name as it is written.]
}

= Balance
#note[In US dollars. #data.due Tax is on each payment's invoice.]
#figures(
  (1fr, ..(auto,) * (data.sources.len() + 2)), 1, ("", ..data.sources, "Total", "Rounded"),
  ..data.balance.slice(0, -1).flatten(),
  table.cell(colspan: data.sources.len() + 2, data.balance_rounding.first()), data.balance_rounding.last(),
  ..data.balance.last().map(strong),
)

= Charges
#if data.lines.len() + data.adjustments.len() == 1 { note[There were none.] } else {
  if data.is_long { note[All keys are taken together here. The CSV file has a line for each.] }
  figures(
    (1fr, 1fr, auto, auto, auto, auto, auto), 3, ("Key", "Model", "Kind", "Tokens", "Per million", "Amount", "Rounded"),
    ..data.lines.map(((name, key, model, terms, ..rest)) => (
      [#typed(name)#note(key)], [#typed(model)#if terms != "" [ #box(note(terms))]], ..rest,
    )).flatten(),
    ..data.adjustments.map(((what, ..amounts)) => (table.cell(colspan: 5, what), ..amounts)).flatten(),
    table.cell(colspan: 5, strong[Total]), ..data.total.map(strong),
  )
}

#if data.rent != () [
  = Rent
  #figures((1fr, auto, auto, auto, auto), 1, ("Pool", "GPU-hours", "Per GPU-hour", "Amount", "Rounded"), ..data.rent.flatten())
  #note[For the time that its workers were ready. Each hour is rounded down to a billionth of a dollar.]
]

= Payments
#if data.purchases == () { note[There were none.] } else {
  figures(
    (auto, 1fr, auto, auto, auto), 2, ("Date", "For", "Credit", "Paid, with any tax", ""),
    ..data.purchases.map(((..facts, address)) => (..facts, if address != "" { link(address)[Invoice or receipt] })).flatten(),
  )
  note[To open these, sign in as an owner or a billing member.]
}

const options = { responsive: true, displaylogo: false, showSendToCloud: false };
const figures = JSON.parse(document.getElementById("figures").textContent);
Promise.all(
  figures.map(({ data, layout }, place) => Plotly.newPlot(`chart-${place}`, data, layout, options)),
).then(() => { document.body.dataset.drawn = figures.length; });

// Talking to the API, and building elements. Text only ever becomes a text node.

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export const button = (label, onclick, className = '') => element('button', { type: 'button', onclick, className }, label);
export const hint = (text) => element('p', { className: 'hint' }, text);

/** Resolves to the answer's JSON, or throws its problem document. */
export async function api(path, { method = 'GET', body, revision } = {}) {
  const headers = { authorization: `Bearer ${sessionStorage.token}`, 'content-type': 'application/json' };
  if (revision) headers['if-match'] = revision;
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw { detail: 'The gateway does not answer.' };
  });
  const answer = await response.json().catch(() => ({ detail: `The gateway answered ${response.status}.` }));
  if (!response.ok) throw { ...answer, status: response.status };
  return answer;
}

/** Creates a record, or replaces the `entry` that it was edited from. */
export function save(collection, entry, value) {
  if (!entry) return api(collection, { method: 'POST', body: value });
  return api(`${collection}/${encodeURIComponent(entry.id)}`, { method: 'PUT', body: value, revision: entry.revision });
}

export function remove(collection, entry) {
  return api(`${collection}/${encodeURIComponent(entry.id)}`, { method: 'DELETE', revision: entry.revision });
}

/** Makes `list` show `items`. An element stays while its key does, so that it keeps the focus. */
export function show(list, items, keyOf, build, update = () => {}) {
  const old = new Map([...list.children].map((child) => [child.key, child]));
  const keyed = items.map((item) => [keyOf(item), item]);
  const wanted = new Set(keyed.map(([key]) => key));
  old.forEach((child, key) => wanted.has(key) || child.remove());
  keyed.forEach(([key, item], index) => {
    const child = old.get(key) ?? Object.assign(build(item), { key });
    if (list.children[index] !== child) list.insertBefore(child, list.children[index] ?? null);
    update(child, item);
  });
}

export const OUTCOMES = ['passed', 'shadowed', 'denied'];
export const SAMPLES = 60;

/** Stacked bars of calls per second, the newest on the right. */
export function chart(samples) {
  const make = (tag, attributes) => {
    const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    return made;
  };
  const total = (sample, outcomes) => outcomes.reduce((sum, outcome) => sum + sample[outcome], 0);
  const peak = Math.max(0, ...samples.map((sample) => total(sample, OUTCOMES)));
  const svg = make('svg', { viewBox: `0 0 ${SAMPLES} ${Math.max(peak, 1)}`, preserveAspectRatio: 'none', role: 'img' });
  svg.append(Object.assign(make('title', {}), { textContent: `The last minute: at most ${Math.round(peak)} a second` }));
  OUTCOMES.forEach((outcome, layer) => {
    const bar = (sample, index) => {
      const base = Math.max(peak, 1) - total(sample, OUTCOMES.slice(0, layer));
      return `M${SAMPLES - samples.length + index} ${base}h.8v${-sample[outcome]}h-.8z`;
    };
    svg.append(make('path', { class: outcome, d: samples.map(bar).join('') }));
  });
  return svg;
}

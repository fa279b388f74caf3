// The page: signing in, and keeping each section current.

import { OUTCOMES, SAMPLES, api, button, chart, element, find, hint, save, show } from './dom.js';
import { counter, edit } from './editor.js';

const SHOWN = 50;

let stored = { rules: [], routes: [], overrides: [], changes: [] };
let status, loads, timer;
// For each limit: its last counts, when they came, and its rates over the last minute.
const histories = new Map();

const ruleKey = (name) => `rule ${name}`;
const handlerKey = ({ service, name, variant }) => `handler ${service} ${name} ${variant}`;

function sample(key, counts, isNew) {
  const now = performance.now();
  const history = histories.get(key) ?? { counts: isNew ? { passed: 0, denied: 0, shadowed: 0 } : counts, time: now - 1000, rates: [] };
  const rate = (outcome) => [outcome, (Math.max(counts[outcome] - history.counts[outcome], 0) * 1000) / Math.max(now - history.time, 1000)];
  histories.set(key, { counts, time: now, rates: [...history.rates, Object.fromEntries(OUTCOMES.map(rate))].slice(-SAMPLES) });
}

function limitRow(title, description, ...actions) {
  const about = element('div', {}, element('strong', {}, title), hint(description));
  return element('li', {}, about, chart([]), element('div', { className: 'counts' }), element('div', { className: 'actions' }, ...actions));
}

function drawHistory(row, key) {
  const { counts = { passed: 0, denied: 0 }, rates = [] } = histories.get(key) ?? {};
  row.querySelector('svg').replaceWith(chart(rates));
  const shown = OUTCOMES.filter((outcome) => outcome !== 'shadowed' || counts.shadowed);
  const line = (outcome) => element('span', { className: outcome }, `${counts[outcome].toLocaleString()} ${outcome}`);
  row.querySelector('.counts').replaceChildren(...shown.map(line));
}

function describeRule({ methods, path, service, by, mode, list, lock_num, lock_time, algorithm }) {
  const limit = lock_time && `${lock_num} per ${lock_time} ${algorithm ?? ''}`;
  const parts = [service, `${methods?.join(', ') ?? ''} ${path ?? '/'}`, by && `by ${[by].flat().join(', ')}`, list ? `${mode} of ${list.length}` : mode, limit];
  return parts.filter(Boolean).join(' · ');
}

function ruleRow({ id, value }) {
  // The row outlives its own switches, so they look up the latest revision.
  const latest = () => stored.rules.find((entry) => entry.id === id);
  const toggle = (field, label) => {
    const input = element('input', { type: 'checkbox', name: field });
    input.onchange = () => attempt(() => save('rules', latest(), { ...latest().value, [field]: input.checked })).then(reload);
    return element('label', { className: 'flag' }, input, label);
  };
  const caller = value.lock_time && button('Caller', () => counter(id, { rule: id }));
  return limitRow(id, describeRule(value), toggle('enabled', 'On'), toggle('shadow', 'Shadow'), caller, button('Edit', () => edit('rules', `Rule ${id}`, latest())));
}

function drawRules(matches) {
  const activity = ({ id }) => Number(histories.has(ruleKey(id)));
  const rules = stored.rules.filter(({ id, value }) => matches(`${id} ${value.path ?? ''}`));
  rules.sort((a, b) => (rules.length > SHOWN ? activity(b) - activity(a) : 0) || (a.value.order ?? 0) - (b.value.order ?? 0));
  find('#more').textContent = rules.length > SHOWN ? `${rules.length - SHOWN} more: use the filter.` : '';
  show(find('#rules'), rules.slice(0, SHOWN), ({ id, value }) => `${id} ${describeRule(value)}`, ruleRow, (row, { id, value }) => {
    row.className = value.enabled === false ? 'off' : '';
    row.querySelector('[name=enabled]').checked = value.enabled !== false;
    row.querySelector('[name=shadow]').checked = Boolean(value.shadow);
    drawHistory(row, ruleKey(id));
  });
}

function drawHandlers(matches) {
  const addresses = ({ value }, { service, name, variant }) => value.service === service && value.name === name && (value.variant ?? variant) === variant;
  // An override stays in view when no running service has its limit.
  const orphans = stored.overrides.filter((entry) => !status.handlers.some((handler) => addresses(entry, handler)));
  const handlers = [...status.handlers, ...orphans.map(({ value: { service, name, variant } }) => ({ service, name, variant, processes: 0 }))];
  const overrideOf = (handler) => stored.overrides.find((entry) => addresses(entry, handler));
  const row = (handler) => {
    const { service, name, variant, lock_num, processes } = handler;
    const entry = overrideOf(handler);
    const changes = entry && [entry.value.lock_num, entry.value.shadow && 'shadow'].filter((part) => part || part === 0);
    const code = processes ? `${lock_num ?? 'computed'} in the code · ${variant} · ${processes} ${processes > 1 ? 'processes' : 'process'}` : 'not announced';
    const override = button('Override', () => edit('overrides', `Override ${name}`, entry, { service, name, variant }));
    const made = limitRow(name, `${service} · ${code}`, processes > 0 && button('Caller', () => counter(name, { service, name, variant })), override);
    if (entry) made.firstChild.append(element('p', { className: 'hint shadowed' }, `Overridden: ${changes.join(', ')}`));
    return made;
  };
  const keyOf = (handler) => `${handlerKey(handler)} ${handler.lock_num} ${handler.processes} ${overrideOf(handler)?.revision}`;
  show(find('#handlers'), handlers.filter(({ name }) => matches(name)), keyOf, row, (made, handler) => drawHistory(made, handlerKey(handler)));
}

function drawDenied() {
  const row = ({ rule, caller }) => {
    // Any other caller is shown as a digest, which cannot be typed back.
    const isCounted = stored.rules.some(({ id, value }) => id === rule && (value.by === 'ip' || /^~[^,]+$/.test(caller)) && value.lock_time);
    const text = element('div', {}, element('code', {}, caller || 'all callers'), hint(''));
    return element('li', {}, text, isCounted && button('Look or reset', () => counter(rule, { rule }, [caller])));
  };
  show(find('#denied'), status.most_denied, ({ rule, caller }) => `${rule} ${caller}`, row, (made, { rule, denied }) => {
    made.querySelector('.hint').textContent = `${denied.toLocaleString()} denied lately by ${rule}`;
  });
}

function describeChange({ before, after }) {
  if (!before || !after) return before ? 'removed' : 'added';
  const short = (value) => (Array.isArray(value) && value.length > 3 ? `${value.length} entries` : (JSON.stringify(value) ?? 'unset'));
  const changed = Object.keys({ ...before, ...after }).filter((field) => JSON.stringify(before[field]) !== JSON.stringify(after[field]));
  return changed.map((field) => `${field}: ${short(before[field])} → ${short(after[field])}`).join(', ');
}

function drawStored() {
  const route = (entry) => {
    const text = element('div', {}, element('strong', {}, entry.id), hint(`${entry.value.service} · ${entry.value.upstreams?.join(', ')}`));
    return element('li', {}, text, button('Edit', () => edit('routes', `Route ${entry.id}`, entry)));
  };
  show(find('#routes'), stored.routes, ({ revision }) => revision, route);
  const change = (made) => element('li', {}, element('div', {}, `${made.kind} ${made.id}`, hint(describeChange(made))), hint(new Date(made.time).toLocaleString()));
  find('#changes').replaceChildren(...stored.changes.map(change));
}

function draw() {
  const filter = find('#filter').value.trim().toLowerCase();
  const matches = (text) => text.toLowerCase().includes(filter);
  const state = (name, good, problem) => element('span', { className: problem ? 'error' : '' }, `${name}: ${problem ?? good}`);
  find('#state').replaceChildren(state('Redis', status.redis.state, status.redis.problem), state('Database', 'connected', status.database.problem));
  drawRules(matches);
  drawHandlers(matches);
  drawDenied();
}

/** Runs `action`, and shows its problem if it has one. */
async function attempt(action) {
  try {
    await action();
    find('#notice').textContent = '';
  } catch (problem) {
    find('#notice').textContent = problem.status === 401 ? 'That is not the admin token.' : (problem.detail ?? String(problem));
    if (problem.status === 401) signOut();
  }
}

/** The state in the header tells of a database that is down. */
async function reload() {
  const fetched = Object.keys(stored).map(async (name) => [name, await api(name)]);
  stored = await Promise.all(fetched).then(Object.fromEntries, () => stored);
  drawStored();
  draw();
}

async function poll() {
  const fresh = await api('status');
  fresh.rules.forEach((counts) => sample(ruleKey(counts.name), counts, Boolean(status)));
  fresh.handlers.forEach((counts) => sample(handlerKey(counts), counts, false));
  status = fresh;
  if (loads !== status.database.loads) await reload();
  loads = status.database.loads;
  draw();
}

function showSignedIn(isSignedIn) {
  find('main').hidden = find('#sign-out').hidden = !isSignedIn;
  find('#sign-in').hidden = isSignedIn;
}

function signOut() {
  clearInterval(timer);
  delete sessionStorage.token;
  find('#state').replaceChildren();
  showSignedIn(false);
  find('#sign-in input').focus();
}

async function signIn() {
  let hasFailed = false;
  clearInterval(timer);
  // Only a poll that follows a failed one may clear the notice: it could be about something else.
  const tick = () => (hasFailed ? attempt(() => poll().then(() => (hasFailed = false))) : poll().catch(() => (hasFailed = true)));
  timer = setInterval(tick, 1000);
  await attempt(poll);
  showSignedIn(Boolean(sessionStorage.token));
}

function onSubmit(selector, handle) {
  find(selector).onsubmit = (event) => {
    event.preventDefault();
    handle(Object.fromEntries(new FormData(event.target)));
  };
}

onSubmit('#sign-in', ({ token }) => {
  sessionStorage.token = token.trim();
  find('#sign-in').reset();
  signIn();
});
onSubmit('#explain', async (question) => {
  const body = { ...question, headers: question.headers.split('\n').filter((line) => line.trim()) };
  const lines = await api('explain', { method: 'POST', body }).then(
    ({ verdict, route, rules }) => [`Result: ${verdict}`, `Route: ${route ?? 'none'}`, ...rules.map(({ rule, finding }) => `${rule}: ${finding}`)],
    ({ detail }) => [detail],
  );
  find('#explanation').replaceChildren(...lines.map((line, index) => element('li', {}, element(index ? 'span' : 'strong', {}, line))));
});
find('#sign-out').onclick = signOut;
find('#add-rule').onclick = () => edit('rules', 'New rule');
find('#add-route').onclick = () => edit('routes', 'New route');
find('#filter').oninput = draw;
find('dialog').onclose = reload;

if (sessionStorage.token) signIn();
else signOut();

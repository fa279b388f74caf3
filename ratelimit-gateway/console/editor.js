// The dialogs: one form, built from a list of fields.

import { api, button, element, find, remove, save } from './dom.js';

// A field is its name, its label, and its kind: text, number, flag, lines, words, or a list of choices.
const FIELDS = {
  rules: [
    ['name', 'Name'],
    ['path', 'Path, such as /users/{id}'],
    ['methods', 'Methods', 'words'],
    ['service', 'Service'],
    ['by', 'By: ip, header:x, body:x…', 'words'],
    ['lock_num', 'Calls (lock_num)', 'number'],
    ['lock_time', 'Period (lock_time)'],
    ['algorithm', 'Algorithm', ['fixed_window', 'sliding_window', 'token_bucket', 'resetting_bucket', 'concurrency']],
    ['mode', 'Mode', ['allow_all', 'block_all', 'allow_list', 'deny_list']],
    ['list', 'List, one on each line', 'lines'],
    ['exempt', 'Exempt values', 'lines'],
    ['only', 'Only these values', 'lines'],
    ['except_paths', 'Except these paths', 'lines'],
    ['burst', 'Burst', 'number'],
    ['cost', 'Cost', 'number'],
    ['refund_on', 'Refund on', ['success', 'server_error']],
    ['on_outage', 'While Redis is down', ['local', 'allow', 'deny']],
    ['message', 'Message'],
    ['status', 'Status of refusals', 'number'],
    ['order', 'Order', 'number'],
    ['exact', 'This path only', 'flag'],
  ],
  routes: [
    ['service', 'Service'],
    ['host', 'Host'],
    ['path', 'Path'],
    ['upstreams', 'Upstreams, one on each line', 'lines'],
  ],
  overrides: [
    ['lock_num', 'Calls (lock_num)', 'number'],
    ['shadow', 'Shadow: never reject', 'flag'],
    ['replace_computed', 'Replace a computed quota', 'flag'],
  ],
};

function control(name, kind, value) {
  if (Array.isArray(kind)) {
    const options = ['', ...kind].map((choice) => element('option', { value: choice }, choice || '(default)'));
    return Object.assign(element('select', { name }, ...options), { value: value?.trim().toLowerCase() ?? '' });
  }
  if (kind === 'flag') return element('input', { name, type: 'checkbox', checked: Boolean(value) });
  const text = [value ?? []].flat().join(kind === 'lines' ? '\n' : ', ');
  return kind === 'lines' ? element('textarea', { name, rows: 2, value: text }) : element('input', { name, value: text });
}

function valueOf(input, kind) {
  if (kind === 'flag') return input.checked || undefined;
  const text = input.value.trim();
  if (!text) return undefined;
  if (kind === 'lines' || kind === 'words') {
    return text.split(kind === 'lines' ? '\n' : ',').map((part) => part.trim()).filter(Boolean);
  }
  // Anything else goes as text, and the gateway says what is wrong with it.
  return kind === 'number' && /^-?\d+$/.test(text) ? Number(text) : text;
}

/** Each action gets the form's values; the first is the default. One that returns text leaves the dialog open to show it. */
function open(title, fields, initial, actions) {
  const dialog = find('dialog');
  const general = element('p', { className: 'error', role: 'alert' });
  const output = element('output');
  const rows = fields.map(([name, label, kind]) => {
    const input = control(name, kind, initial[name]);
    const error = element('span', { className: 'error' });
    const row = kind === 'flag' ? element('label', { className: 'flag' }, input, label, error) : element('label', {}, label, input, error);
    return { name, kind, input, error, row };
  });

  async function run(action) {
    let problem = {};
    try {
      const said = await action({ ...initial, ...Object.fromEntries(rows.map((row) => [row.name, valueOf(row.input, row.kind)])) });
      if (typeof said === 'string') output.textContent = said;
      else dialog.close();
    } catch (thrown) {
      problem = thrown;
    }
    for (const row of rows) {
      row.error.textContent = (problem.mistakes ?? []).filter(({ field }) => field === row.name).slice(0, 3).map(({ message }) => message).join('; ');
      row.input.ariaInvalid = String(Boolean(row.error.textContent));
    }
    const wrong = rows.find((row) => row.error.textContent);
    wrong?.input.focus();
    general.textContent = wrong ? '' : (problem.detail ?? '');
  }

  const [[label, first], ...others] = Object.entries(actions);
  const buttons = [element('button', { className: 'primary' }, label), ...others.map(([label, action]) => button(label, () => run(action)))];
  const form = element('form', { className: 'fields' }, ...rows.map(({ row }) => row), output, general);
  form.append(element('div', { className: 'actions' }, ...buttons, button('Close', () => dialog.close())));
  form.onsubmit = (event) => {
    event.preventDefault();
    run(first);
  };
  dialog.replaceChildren(element('h2', { id: 'dialog-title' }, title), form);
  dialog.showModal();
}

/** Edits `entry`, or a new record that starts as `initial`. */
export function edit(collection, title, entry, initial = {}) {
  const actions = { Save: (value) => save(collection, entry, value) };
  if (entry && collection === 'overrides') actions['Clear override'] = () => remove(collection, entry);
  else if (entry) actions.Delete = () => (confirm(`Delete ${entry.id}?`) ? remove(collection, entry) : '');
  open(title, FIELDS[collection], entry?.value ?? initial, actions);
}

/** `target` names a rule or a handler, as the API wants it. */
export function counter(title, target, values) {
  const fields = [['values', 'Caller: one line for each part of by and key', 'lines']];
  if (target.variant?.includes('/computed')) fields.push(['lock_time', 'Period, such as 1m']);
  const look = async (body) => {
    const { used, limit, reset_seconds } = await api('counter', { method: 'POST', body });
    return `Used ${used}${limit === null ? '' : ` of ${limit}`}${reset_seconds ? `; all free in ${reset_seconds} s` : ''}.`;
  };
  const reset = (body) => api('counter/reset', { method: 'POST', body }).then(() => look(body));
  open(`One caller of ${title}`, fields, { ...target, values }, { Look: look, Reset: reset });
}

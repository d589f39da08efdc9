// Builds the page from nodes. Text is only ever a text node, so no name can become markup.

/** @typedef {Node | string | null | false} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * @param {string} tag A name, then any classes, as in `span.quiet`.
 * @param {Child[]} children
 */
export function html(tag, ...children) {
  return make("http://www.w3.org/1999/xhtml", tag, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return having(attributes, make("http://www.w3.org/2000/svg", tag, children));
}

/**
 * @param {Attributes} attributes
 * @param {Element} element
 */
export function having(attributes, element) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, String(value));
  }
  return element;
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {Element} card */
export function widthInside(card) {
  return card.clientWidth - 2 * parseFloat(getComputedStyle(card).paddingLeft);
}

/**
 * Gives an element these children, and touches only what differs, so that selections, scrolling
 * and tooltips outlive a refresh.
 *
 * @param {Element} element
 * @param {Child[]} children
 */
export function show(element, ...children) {
  const wanted = html("div", ...children);
  patchChildren(element, wanted);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return html(`span.badge.${tone}`, text);
}

/**
 * The class that colours a shard, the same in every panel.
 *
 * @param {number} index
 */
export function hue(index) {
  return `hue-${index % 8}`;
}

/**
 * @param {string} title
 * @param {Child[]} notes
 */
export function heading(title, ...notes) {
  return html("div.heading", html("h2", title), html("span.quiet", ...notes));
}

/**
 * @param {string} namespace
 * @param {string} tag
 * @param {Child[]} children
 */
function make(namespace, tag, children) {
  const [name = "", ...classes] = tag.split(".");
  const element = document.createElementNS(namespace, name);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/**
 * @param {Element} element
 * @param {Element} wanted
 */
function patchChildren(element, wanted) {
  const [olds, news] = [[...element.childNodes], [...wanted.childNodes]];
  for (const [index, next] of news.entries()) {
    const old = olds[index];
    if (!old) {
      element.append(next);
    } else if (old instanceof Element && next instanceof Element && isAlike(old, next)) {
      for (const { name, value } of next.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patchChildren(old, next);
    } else if (!old.isEqualNode(next)) {
      old.replaceWith(next);
    }
  }
  for (const old of olds.slice(news.length)) old.remove();
}

/**
 * @param {Element} old
 * @param {Element} next
 */
function isAlike(old, next) {
  return (
    old.tagName === next.tagName && old.getAttributeNames().every((it) => next.hasAttribute(it))
  );
}

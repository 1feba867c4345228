-- ORDERS ALONE. They expire when `placed` is before 1700000000.

-- Find the end of a window, by key and by age
SELECT 0, `orders`.`id` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 1 OFFSET 1;
SELECT 0, `orders`.`placed`, `orders`.`id` FROM `shop`.`orders` FORCE INDEX (`by_age`)
  WHERE ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) AND `orders`.`placed` >= 1600000000 AND (`orders`.`placed` > 1600000000 OR (`orders`.`placed` = 1600000000 AND `orders`.`id` > 10))
  ORDER BY `orders`.`placed`, `orders`.`id` LIMIT 1 OFFSET 1;

-- Read a window
SELECT 0, `id`, `customer`, `placed` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) THEN 1 ELSE 0 END = 1
  ORDER BY `orders`.`id`;

-- Count a window
SELECT _verdict, COUNT(*) FROM (SELECT CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) THEN 'x'
  WHEN ((`orders`.`placed` <= 0)) THEN 'n' ELSE '-' END AS _verdict FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 2) AS _rows GROUP BY _verdict;

-- Delete an archived batch
SELECT 0, `id`, `customer`, `placed` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) THEN 1 ELSE 0 END = 1
  ORDER BY `orders`.`id` LIMIT 2 FOR UPDATE NOWAIT;
DELETE FROM `shop`.`orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) THEN 1 ELSE 0 END = 1
  ORDER BY `orders`.`id`;

-- Purge a batch
SELECT 1 FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) THEN 1 ELSE 0 END = 1
  ORDER BY `orders`.`id` LIMIT 1 OFFSET 1 FOR UPDATE NOWAIT;
DELETE FROM `shop`.`orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) THEN 1 ELSE 0 END = 1
  ORDER BY `orders`.`id` LIMIT 2;

-- ORDERS WITH THEIR ITEMS. Refunds reference orders, and customer 7 is on hold.

-- Find the end of a window, by key and by age
SELECT 0, `orders`.`id` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 1 OFFSET 1;
SELECT 0, `orders`.`placed`, `orders`.`id` FROM `shop`.`orders` FORCE INDEX (`by_age`)
  WHERE ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) AND `orders`.`placed` >= 1600000000 AND (`orders`.`placed` > 1600000000 OR (`orders`.`placed` = 1600000000 AND `orders`.`id` > 10))
  ORDER BY `orders`.`placed`, `orders`.`id` LIMIT 1 OFFSET 1;

-- Read a window
SELECT 0, `id`, `customer`, `placed` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000))
  THEN CASE
  WHEN ((((`orders`.`customer` IN (7))))) THEN 0
  WHEN (EXISTS (SELECT 1 FROM `shop`.`refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 0 ELSE 1 END ELSE 0 END = 1
  ORDER BY `orders`.`id`;
SELECT 0, _m0.`id`, _m1.`id`, _m1.`order_id` FROM `shop`.`orders` AS _m0 STRAIGHT_JOIN `shop`.`items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12);

-- Count a window
SELECT _verdict, COUNT(*) FROM (SELECT CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000))
  THEN CASE
  WHEN ((((`orders`.`customer` IN (7))))) THEN 'h'
  WHEN (EXISTS (SELECT 1 FROM `shop`.`refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 'r' ELSE 'x' END
  WHEN ((`orders`.`placed` <= 0)) THEN 'n' ELSE '-' END AS _verdict FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 2) AS _rows GROUP BY _verdict;

-- Delete an archived batch
SELECT 0, `orders`.`id` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` IN (11,12)
  ORDER BY `orders`.`id` FOR UPDATE NOWAIT;
SELECT 0, _m0.`id`, _m1.`id`, _m1.`order_id` FROM `shop`.`orders` AS _m0 STRAIGHT_JOIN `shop`.`items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12) FOR UPDATE NOWAIT;
SELECT 0, `id`, `customer`, `placed` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` IN (11,12)
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000))
  THEN CASE
  WHEN ((((`orders`.`customer` IN (7))))) THEN 0
  WHEN (EXISTS (SELECT 1 FROM `shop`.`refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 0 ELSE 1 END ELSE 0 END = 1;
DELETE _m1 FROM `shop`.`orders` AS _m0 STRAIGHT_JOIN `shop`.`items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12);
DELETE FROM `shop`.`orders`
  WHERE `orders`.`id` IN (11,12);

-- Purge a batch
SELECT 0, `orders`.`id` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` IN (11,12)
  ORDER BY `orders`.`id` FOR UPDATE NOWAIT;
SELECT 0, _m0.`id`, _m1.`id`, _m1.`order_id` FROM `shop`.`orders` AS _m0 STRAIGHT_JOIN `shop`.`items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12) FOR UPDATE NOWAIT;
SELECT 0, `id`, `customer`, `placed` FROM `shop`.`orders` FORCE INDEX (`PRIMARY`)
  WHERE `orders`.`id` IN (11,12)
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000))
  THEN CASE
  WHEN ((((`orders`.`customer` IN (7))))) THEN 0
  WHEN (EXISTS (SELECT 1 FROM `shop`.`refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 0 ELSE 1 END ELSE 0 END = 1;
DELETE _m1 FROM `shop`.`orders` AS _m0 STRAIGHT_JOIN `shop`.`items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12);
DELETE FROM `shop`.`orders`
  WHERE `orders`.`id` IN (11,12);
